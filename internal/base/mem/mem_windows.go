package mem

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// mustCommit is set since Windows charges a page against its commit limit before the page may be touched.
const mustCommit = true

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(&b[0])) }

func reserve(size int) ([]byte, error) {
	start, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, start)), size), nil
}

// commit keeps the content of pages that were committed before, such as one shared with a neighbour.
func commit(part []byte) error {
	_, err := windows.VirtualAlloc(address(part), uintptr(len(part)), windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err
}

func release(_, part []byte) {
	_ = windows.VirtualFree(address(part), uintptr(len(part)), windows.MEM_DECOMMIT)
}

func free(b []byte) error { return windows.VirtualFree(address(b), 0, windows.MEM_RELEASE) }
