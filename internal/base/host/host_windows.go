package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatusEx = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

// ReadMemory reads the memory figures of this moment.
func ReadMemory() (Memory, error) {
	var status struct { // MEMORYSTATUSEX
		length, _        uint32
		total, available uint64
		_                [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	if ok, _, err := globalMemoryStatusEx.Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return Memory{}, err
	}
	return Memory{Total: int64(status.total), Available: int64(status.available)}, nil
}

// FreeDisk returns the bytes that this user may still write to the disk that holds dir.
func FreeDisk(dir string) (int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}
