//go:build !linux && !darwin

package cpu

func physicalCores() int { return 0 }
