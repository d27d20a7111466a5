//go:build unix

package model

import "golang.org/x/sys/unix"

func statFile(path string) (fileState, error) {
	var s unix.Stat_t
	err := unix.Stat(path, &s)
	return fileState{path, s.Size, s.Ino, s.Mtim.Nano(), s.Ctim.Nano()}, err
}
