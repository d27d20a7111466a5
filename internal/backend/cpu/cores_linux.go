package cpu

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// physicalCores counts the cores that the process may run on, or returns 0 if it cannot tell.
func physicalCores() int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return 0
	}
	cores := map[string]bool{}
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		siblings, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		if err != nil {
			return 0
		}
		cores[string(siblings)] = true
		left--
	}
	return len(cores)
}
