//go:build unix

package weights

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapFile(file *os.File, size int) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
}

func unmap(data []byte) error { return unix.Munmap(data) }

func dropPages(pages []byte) {
	_ = unix.Madvise(pages, unix.MADV_DONTNEED) // refused advice costs memory and nothing else
}

func stampOf(file *os.File) (Stamp, error) {
	var s unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &s)
	links := uint64(s.Nlink) //nolint:unconvert // its type depends on the system
	return Stamp{Size: s.Size, Inode: s.Ino, Links: links, Modified: s.Mtim.Nano(), Changed: s.Ctim.Nano()}, err
}
