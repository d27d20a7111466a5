//go:build !linux && !darwin && !windows

package cpu

func physicalCores() int { return 0 }
