package idem

import (
	"runtime/debug"
	"testing"
)

func TestReleaseIsOursInAnyProgram(t *testing.T) {
	ours, theirs := debug.Module{Path: modulePath, Version: "v1.2.0"}, debug.Module{Path: "example.com/agent", Version: "v9.0.0"}
	for _, build := range []*debug.BuildInfo{{Main: ours, Deps: []*debug.Module{&theirs}}, {Main: theirs, Deps: []*debug.Module{&ours}}} {
		if got := release(build); got != ours.Version {
			t.Errorf("in %s the release is %q", build.Main.Path, got)
		}
	}
}
