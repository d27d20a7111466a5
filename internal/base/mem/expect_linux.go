package mem

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Expect asks the system to start reading a part of a mapped file, and does not wait for it.
func Expect(part []byte) {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(part)))
	before := start % uintptr(os.Getpagesize()) // no slice may reach back to the page's start
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start-before, before+uintptr(len(part)), unix.MADV_WILLNEED)
}
