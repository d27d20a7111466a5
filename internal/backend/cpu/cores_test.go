//go:build darwin || windows

package cpu

import (
	"runtime"
	"testing"
)

func TestPhysicalCoresAreKnown(t *testing.T) {
	if cores := physicalCores(); cores < 1 || cores > runtime.NumCPU() {
		t.Errorf("%d cores for %d processors", cores, runtime.NumCPU())
	}
}
