package idem

import (
	"cmp"
	"fmt"
	"runtime/debug"

	"github.com/idem-llm/idem/internal/assemble"
)

const modulePath = "github.com/idem-llm/idem"

// Version names the release of this package in the running program, and the version of the arithmetic.
func Version() string {
	build, _ := debug.ReadBuildInfo()
	return fmt.Sprintf("%s, numerics %d", cmp.Or(release(build), "unknown"), assemble.NumericsVersion)
}

func release(build *debug.BuildInfo) string {
	if build == nil {
		return ""
	}
	for _, module := range build.Deps {
		if module.Path == modulePath {
			return cmp.Or(module.Replace, module).Version
		}
	}
	return build.Main.Version
}
