//go:build cudasim

package engine

import (
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/backend/gpu"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda"
)

func init() {
	otherBackends = append(otherBackends, otherBackend{name: "cudasim", slow: true, seeds: 1, open: func(t testing.TB) backend.Backend {
		device := must(must(cuda.Start(must(cuda.System()))).Open(0))
		b := gpu.New(device, gpu.Options{Budget: 1 << 30, Host: must(cpu.New(cpu.Options{Threads: 1})), CheckDir: t.TempDir()})
		t.Cleanup(func() { _ = b.Close() })
		return b
	}})
}
