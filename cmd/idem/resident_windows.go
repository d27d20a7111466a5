package main

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// peakResident returns the most memory that the process has had resident, in bytes, or 0 if unknown.
func peakResident() int64 {
	var counters struct { // PROCESS_MEMORY_COUNTERS
		size, pageFaults uint32
		peakWorkingSet   uintptr
		_                [7]uintptr
	}
	query := windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetProcessMemoryInfo")
	ok, _, _ := query.Call(uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&counters)), unsafe.Sizeof(counters))
	if ok == 0 {
		return 0
	}
	return int64(counters.peakWorkingSet)
}
