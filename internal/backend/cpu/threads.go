package cpu

import "runtime"

// goThreads is Go's own default, which respects affinity and the cgroup's quota. It is read before
// the program can raise it.
var goThreads = runtime.GOMAXPROCS(0)

// defaultThreads leaves out sibling threads of a core, since one thread already fills its vector units.
func defaultThreads() int {
	if cores := physicalCores(); cores > 0 {
		return min(cores, goThreads, maxThreads)
	}
	return min(goThreads, maxThreads)
}
