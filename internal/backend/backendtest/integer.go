package backendtest

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
)

// pinnedIntegers has, for each version of the numerics, a digest of integer attention's results and of a page
// that it has filled. Nothing rewrites it.
var pinnedIntegers = map[int]string{1: "5bc752f6d4a64c40"}

// integerPlan attends with one head, whose query, key and value are its inputs.
func integerPlan(width int) *backend.Plan {
	p := NewPlanner()
	op := backend.Attention{Q: p.input(width), K: p.input(width), V: p.input(width), Heads: 1, KVHeads: 1, HeadDim: width, Storage: backend.StoreInt8}
	op.Out = p.Like(op.Q)
	p.Logits, p.Results = backend.None, []backend.Value{p.Add(op)}
	return &p.Plan
}

func integerStep(width int, queries, keys, values []float32) Step {
	run := backend.Run{Tokens: make([]int32, len(queries)/width), Pages: pagesOf(0)}
	return Step{Batch: backend.Batch{Runs: []backend.Run{run}, Inputs: [][]float32{queries, keys, values}}}
}

func (s *suite) pinnedIntegerAttention(t *testing.T) {
	const width, rows = 80, backend.PageTokens + 3
	p, session, digest := NewPlanner(), s.start(t, integerPlan(width)), sha256.New()
	for _, row := range session.Do(integerStep(width, p.Uniform(rows*width, 0, 3), p.Uniform(rows*width, 1, 3), p.Uniform(rows*width, 0, 1))).Results[0] {
		digest.Write(mem.Bytes(row))
	}
	digest.Write(session.State(backend.Ref{Kind: backend.Page, N: pagesOf(0)[0]}))
	if got, want := fmt.Sprintf("%.8x", digest.Sum(nil)), pinnedIntegers[backend.NumericsVersion]; got != want {
		t.Errorf("the digest is %s, and version %d of the numerics has %q", got, backend.NumericsVersion, want)
	}
}

// integerEdges has heads of zeros, of tiny and huge numbers, and of codes that are all ±127. A row that is not
// finite must give NaN, and leave the earlier rows of its page alone.
func (s *suite) integerEdges(t *testing.T) {
	const width = 64
	p, plan := NewPlanner(), integerPlan(width)
	var rows []float32
	for _, size := range []float32{0, 1e-42, 1e-32, 1e-29, 1e-6, 1, 1e15, 1} {
		single := make([]float32, width) // which a rotation spreads evenly
		single[3] = size
		rows = slices.Concat(rows, p.Uniform(width, 0, size), single)
	}
	for _, queries := range [][]float32{rows, make([]float32, len(rows))} {
		s.inLockstep(t, plan, integerStep(width, queries, rows, rows))
	}

	session := s.start(t, plan)
	rows = p.Uniform(3*width, 0, 1)
	want := session.Do(integerStep(width, rows, rows, rows)).Results[0]
	for _, bad := range []float64{math.Inf(-1), math.NaN()} {
		for input := range 3 {
			inputs := [][]float32{rows, rows, rows}
			inputs[input] = slices.Clone(rows)
			inputs[input][2*width+5] = float32(bad)
			got := session.Do(integerStep(width, inputs[0], inputs[1], inputs[2])).Results[0]
			SameRows(t, got[:2], want[:2])
			if !math.IsNaN(float64(got[2][0])) {
				t.Errorf("%g in input %d gives %g, want NaN", bad, input, got[2][0])
			}
		}
	}
}
