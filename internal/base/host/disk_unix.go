//go:build unix

package host

import (
	"errors"

	"golang.org/x/sys/unix"
)

// FreeDisk returns the bytes that this user may still write to the disk that holds dir.
func FreeDisk(dir string) (int64, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, err
	}
	if fs.Blocks == 0 {
		return 0, errors.ErrUnsupported // some network file systems report nothing
	}
	return int64(fs.Bavail * uint64(fs.Bsize)), nil
}
