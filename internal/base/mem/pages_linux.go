package mem

import "golang.org/x/sys/unix"

// useHugePages is only advice: a kernel without them refuses, and nothing is lost.
func useHugePages(b []byte, on bool) {
	advice := unix.MADV_NOHUGEPAGE
	if on {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(b, advice)
}

func release(whole, part []byte) {
	useHugePages(whole, false) // or the kernel would fill the hole again to make one
	_ = unix.Madvise(part, unix.MADV_DONTNEED)
}
