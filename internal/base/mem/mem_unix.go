//go:build unix

package mem

import "golang.org/x/sys/unix"

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
)

const mustCommit = false

func commit([]byte) error { return nil }

func reserve(size int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, size, readWrite, anonymous)
	if err == nil {
		useHugePages(b, true)
	}
	return b, err
}

func free(b []byte) error { return unix.Munmap(b) }
