//go:build unix

package cpu

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/backend/reference"
	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/base/quant"
)

// mapToFile moves a matrix to a mapped file, and returns a function that cuts the file to nothing.
func mapToFile(t *testing.T, m *backend.Matrix) (cut func()) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "weights"))
	check(err)
	_, err = file.Write(m.Data)
	check(err)
	m.Data, err = unix.Mmap(int(file.Fd()), 0, len(m.Data), unix.PROT_READ, unix.MAP_SHARED)
	check(err)
	m.Release = func([]byte) {}
	t.Cleanup(func() { check(errors.Join(unix.Munmap(m.Data), file.Close())) })
	return func() { check(file.Truncate(0)) }
}

// Every matrix in turn loses its file: before compiling, and once the program has run.
func TestAFileThatIsCutIsAnError(t *testing.T) {
	limits := backendtest.Limits
	limits.Experts = 1 // so that passes read them from their files
	for name, c := range map[string]struct {
		backend backend.Backend
		plan    func() *backend.Plan
		late    int // matrices that a pass reads from their files
	}{
		"experts":   {newBackend(t, Options{Threads: 3}), func() *backend.Plan { return backendtest.ExpertsPlan(32, 32, quant.Q8_0) }, 9},
		"tables":    {newBackend(t, Options{Threads: 1}), func() *backend.Plan { return backendtest.StreamsPlan(32, quant.F32) }, 2},
		"reference": {reference.Backend{}, func() *backend.Plan { return backendtest.StreamsPlan(32, quant.F32) }, 2},
	} {
		batch, late := backend.Batch{Runs: []backend.Run{{Tokens: backendtest.RandomTokens(1, 40), Pages: []int{0}, Logits: 40}}}, 0
		for i := range min(len(plainMatrices(c.plan())), 14) {
			plan := c.plan()
			cut := mapToFile(t, plainMatrices(plan)[i])
			running := backendtest.Start(t, c.backend, plan, limits)
			running.Do(backendtest.Step{Batch: batch})
			cut()
			err := running.Run(&batch, new(backend.Outputs))
			if err != nil {
				late++
			} else {
				_, err = c.backend.Compile(plan, limits)
			}
			if !errors.Is(err, mem.ErrFault) {
				t.Errorf("%s, matrix %d: got %v", name, i, err)
			}
		}
		if late < c.late {
			t.Errorf("%s: only %d passes failed, want %d", name, late, c.late)
		}
	}
}

func plainMatrices(plan *backend.Plan) (all []*backend.Matrix) {
	for _, op := range plan.Ops {
		if op, ok := op.(backend.Weighted); ok {
			for _, m := range op.Matrices() {
				if m.Assemble == nil {
					all = append(all, m)
				}
			}
		}
	}
	return all
}
