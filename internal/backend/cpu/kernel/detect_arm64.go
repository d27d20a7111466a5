//go:build !purego

package kernel

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

func detect() []*Set {
	if cpu.ARM64.HasASIMDDP || runtime.GOOS == "darwin" { // every Apple CPU has the dot product
		return []*Set{{"neon", neonRoutines()}}
	}
	return nil
}
