package mpi

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Affinity is equal for the processes of a host that may run on the same CPUs.
func Affinity() string {
	var own unix.CPUSet
	_ = unix.SchedGetaffinity(0, &own) // the empty set will do
	return fmt.Sprint(own)
}

// Unbind undoes the binding that mpirun applies unasked, which is to a single core in a job of two
// ranks. It starts the program again on its launcher's CPUs, since the Go runtime has already counted
// its own. So it must come first, and returns only if there is nothing to undo or it cannot.
func Unbind() {
	if !boundByDefault(os.Getenv) {
		return
	}
	runtime.LockOSThread() // the new program inherits this thread's affinity
	defer runtime.UnlockOSThread()
	var own, launcher, granted unix.CPUSet
	if unix.SchedGetaffinity(0, &own) != nil || unix.SchedGetaffinity(os.Getppid(), &launcher) != nil ||
		unix.SchedSetaffinity(0, &launcher) != nil {
		return
	}
	if self, err := os.Executable(); err == nil && unix.SchedGetaffinity(0, &granted) == nil && granted.Count() > own.Count() {
		_ = syscall.Exec(self, os.Args, os.Environ()) // a bound rank is only slower
	}
	_ = unix.SchedSetaffinity(0, &own)
}

// boundByDefault reads the settings that mpirun passes on to its ranks.
func boundByDefault(getenv func(string) string) bool {
	setting := func(name string) string { return getenv("OMPI_MCA_" + name) }
	asked := setting("hwloc_base_binding_policy") + setting("hwloc_base_cpu_list") + setting("hwloc_base_cpu_set") + setting("orte_rankfile")
	mapping := strings.ToLower(setting("rmaps_base_mapping_policy"))
	return setting("orte_bound_at_launch") != "" && asked == "" && (mapping == "" || mapping == "node" || mapping == "ppr:1:node")
}
