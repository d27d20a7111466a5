package main

import (
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestRunWithImages(t *testing.T) {
	isolate(t)
	const saved = "../../internal/base/picture/testdata/saved/"
	seeing := modeltest.Qwen35Vision.GGUF()
	run := func(model string, args ...string) outcome {
		return command(t.Context(), "", append([]string{"run", model, "What?", "--max-tokens", "1", "--stats", "--cache-disk", "0"}, args...)...)
	}
	for _, c := range []struct {
		outcome
		status int
		says   string
	}{
		{run(seeing), 0, "0 cached, 19 computed"},
		{run(seeing, "--image", saved+"420.jpg", "--image", saved+"still.gif"), 0, "0 cached, 35 computed"},
		{run(seeing, "--image", saved+"420.jpg", "--mmproj", "none"), 1, "reads text only"},
		{run(seeing, "--mmproj", modeltest.Qwen35.GGUF()), 1, "--mmproj: "},
		{run(seeing, "--image", "images.go"), 1, "images.go is not a PNG"},
		{run(seeing, "--image", saved+"420.jpg", "--raw"), 1, "--image needs the chat template"},
	} {
		if c.outcome.status != c.status || !strings.Contains(c.stderr, c.says) {
			t.Errorf("got %+v, want %q", c.outcome, c.says)
		}
	}
}
