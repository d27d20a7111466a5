package mem

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(&b[0])) }

// reserve counts the whole size against the commit limit at once, though only touched pages take memory.
func reserve(size int) ([]byte, error) {
	start, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, start)), size), nil
}

func release(_, part []byte) {
	_, _ = windows.VirtualAlloc(address(part), uintptr(len(part)), windows.MEM_RESET, windows.PAGE_READWRITE)
}

func free(b []byte) error { return windows.VirtualFree(address(b), 0, windows.MEM_RELEASE) }
