//go:build unix && !linux

package mem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func useHugePages([]byte, bool) {}

// release maps fresh pages over the part, since on macOS MADV_DONTNEED keeps the old ones, to be swapped out.
func release(_, part []byte) {
	_, _ = unix.MmapPtr(-1, 0, unsafe.Pointer(&part[0]), uintptr(len(part)), readWrite, anonymous|unix.MAP_FIXED)
}
