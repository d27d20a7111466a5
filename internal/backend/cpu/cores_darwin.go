package cpu

import "golang.org/x/sys/unix"

// physicalCores counts the performance cores, or returns 0 if it cannot tell.
func physicalCores() int {
	for _, name := range []string{"hw.perflevel0.physicalcpu", "hw.physicalcpu"} {
		if n, err := unix.SysctlUint32(name); err == nil {
			return int(n)
		}
	}
	return 0
}
