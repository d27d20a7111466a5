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
