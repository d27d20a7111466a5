//go:build !linux

package mpi

// Affinity is equal for the processes of a host that may run on the same CPUs.
func Affinity() string { return "" }

// Unbind does nothing, since mpirun binds ranks only on Linux.
func Unbind() {}
