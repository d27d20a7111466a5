package cpu

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// physicalCores counts the cores of this process's processor group, or returns 0 if it cannot tell.
func physicalCores() int {
	const relationProcessorCore = 0
	var records [1024]struct { // SYSTEM_LOGICAL_PROCESSOR_INFORMATION, for at most 64 processors and their caches
		mask         uintptr
		relationship uint32
		_            [2]uint64
	}
	size := uint32(unsafe.Sizeof(records))
	query := windows.NewLazySystemDLL("kernel32.dll").NewProc("GetLogicalProcessorInformation")
	if ok, _, _ := query.Call(uintptr(unsafe.Pointer(&records)), uintptr(unsafe.Pointer(&size))); ok == 0 {
		return 0
	}
	cores := 0
	for _, record := range records[:uintptr(size)/unsafe.Sizeof(records[0])] {
		if record.relationship == relationProcessorCore {
			cores++
		}
	}
	return cores
}
