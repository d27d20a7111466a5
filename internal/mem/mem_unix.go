//go:build unix

package mem

import "golang.org/x/sys/unix"

func reserve(size int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err == nil {
		useHugePages(b, true)
	}
	return b, err
}

func release(whole, part []byte) {
	useHugePages(whole, false) // or the kernel would fill the hole again to make one
	_ = unix.Madvise(part, unix.MADV_DONTNEED)
}

func free(b []byte) error { return unix.Munmap(b) }
