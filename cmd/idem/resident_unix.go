//go:build unix

package main

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// peakResident returns the most memory that the process has had resident, in bytes, or 0 if unknown.
func peakResident() int64 {
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	if runtime.GOOS == "darwin" {
		return usage.Maxrss
	}
	return usage.Maxrss << 10
}
