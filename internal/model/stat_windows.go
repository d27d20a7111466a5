package model

import (
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

func statFile(path string) (fileState, error) {
	f, err := os.Open(path)
	if err != nil {
		return fileState{}, err
	}
	defer f.Close()
	handle := windows.Handle(f.Fd())
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return fileState{}, err
	}
	var basic struct { // FILE_BASIC_INFO
		_, _, written, changed windows.Filetime
		_                      uint64
	}
	err = windows.GetFileInformationByHandleEx(
		handle, windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	return fileState{
		path:     path,
		size:     int64(info.FileSizeHigh)<<32 | int64(info.FileSizeLow),
		inode:    uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow),
		modified: basic.written.Nanoseconds(),
		changed:  basic.changed.Nanoseconds(),
	}, err
}
