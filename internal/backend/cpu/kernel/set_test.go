package kernel

import (
	"strings"
	"testing"
)

func TestSelectNamesTheProblem(t *testing.T) {
	_, missing := Available()
	for name, want := range map[string]string{missing[0]: "lacks", "sse": "unknown"} {
		if _, err := Select(name); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "auto, purego") {
			t.Errorf("Select(%q) gives %v, want %q and the choices", name, err, want)
		}
	}
}
