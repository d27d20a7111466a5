package idem

import (
	"fmt"
	"runtime/debug"

	"github.com/idem-llm/idem/internal/backend"
)

// Version names the build of the running program, and the version of the arithmetic.
func Version() string {
	release := "unknown"
	if build, ok := debug.ReadBuildInfo(); ok {
		release = build.Main.Version
	}
	return fmt.Sprintf("%s, numerics %d", release, backend.NumericsVersion)
}
