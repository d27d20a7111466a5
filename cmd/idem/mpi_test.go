//go:build !mpi

package main

import (
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestTheStaticBuildSaysHowToGetMPI(t *testing.T) {
	for _, command := range []string{"run", "serve", "bench", "verify"} {
		var log strings.Builder
		args := []string{command, modeltest.Qwen3.GGUF(), "--mpi", "--threads", "1", "--cache-dir", t.TempDir()}
		if status := execute(t.Context(), args, strings.NewReader(""), &log, &log); status != 1 || !strings.Contains(log.String(), "-tags mpi") {
			t.Errorf("%s: status %d, %q", command, status, &log)
		}
	}
}
