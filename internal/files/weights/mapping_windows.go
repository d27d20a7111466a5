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

func stampOf(file *os.File) (Stamp, error) {
	handle := windows.Handle(file.Fd())
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return Stamp{}, err
	}
	var basic struct { // FILE_BASIC_INFO
		_, _, written, changed windows.Filetime
		_                      uint64
	}
	err := windows.GetFileInformationByHandleEx(
		handle, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	return Stamp{
		Size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
		Inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
		Links:    uint64(info.NumberOfLinks),
		Modified: basic.written.Nanoseconds(),
		Changed:  basic.changed.Nanoseconds(),
	}, err
}
