package weights

import (
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

func mapFile(file *os.File, size int) ([]byte, error) {
	section, err := windows.CreateFileMapping(windows.Handle(file.Fd()), nil, windows.PAGE_READONLY, 0, 0, nil)
	if err != nil {
		return nil, err
	}
	defer windows.CloseHandle(section) // the view keeps the section alive
	view, err := windows.MapViewOfFile(section, windows.FILE_MAP_READ, 0, 0, uintptr(size))
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, view)), size), nil
}

func unmap(data []byte) error { return windows.UnmapViewOfFile(address(data)) }

func dropPages(pages []byte) {
	// Unlocking pages that are not locked reports an error and takes them out of the working set.
	_ = windows.VirtualUnlock(address(pages), uintptr(len(pages)))
}
