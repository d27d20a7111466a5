package cpu

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/base/quant"
)

func newBackend(t testing.TB, options Options) *Backend {
	t.Helper()
	b, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func start(t testing.TB, plan *backend.Plan, options Options) *backendtest.Session {
	t.Helper()
	return backendtest.Start(t, newBackend(t, options), plan, backendtest.Limits)
}

func measure(t *testing.T, plan *backend.Plan) backend.Memory {
	t.Helper()
	footprint, err := newBackend(t, Options{}).Measure(plan, backend.Limits{Rows: 1, Logits: 1, Context: 1})
	if err != nil {
		t.Fatal(err)
	}
	return footprint.Host
}

// play returns the logits of one sequence in chunks of a size.
func play(s *backendtest.Session, chunk int, tokens []int32) [][]float32 {
	return s.Play(func(int) int { return chunk }, tokens)[0]
}

func TestConformance(t *testing.T) {
	available, missing := ISAs()
	for i, isa := range available {
		var options backendtest.Options
		if isa == "purego" || testing.Short() { // plain Go and emulation are slow
			options = backendtest.Options{Tokens: 70, Quick: true}
		}
		t.Run(isa, func(t *testing.T) {
			backendtest.RunWith(t, newBackend(t, Options{ISA: isa, Threads: 2 + 3*(i%2)}), options)
		})
	}
	for _, isa := range missing {
		t.Run(isa, func(t *testing.T) { t.Skip("this CPU lacks", isa) })
	}
	if !testing.Short() { // a thread that is alone divides attention otherwise
		t.Run("one thread", func(t *testing.T) { backendtest.Run(t, newBackend(t, Options{Threads: 1})) })
	}
}

func TestEveryChunkSizeAndThreadCount(t *testing.T) {
	plan, tokens := backendtest.HybridPlan(quant.Q4_0), backendtest.RandomTokens(4, arith.SegmentTokens+70)
	if testing.Short() {
		tokens = tokens[:80]
	}
	want := play(start(t, plan, Options{Threads: 1}), 200, tokens)
	for threads := 1; threads <= 8; threads++ {
		s := start(t, plan, Options{Threads: threads})
		for chunk := threads; chunk <= 72; chunk += 8 {
			backendtest.SameRows(t, play(s, chunk, tokens), want)
		}
	}
}

func TestFusionChangesNothing(t *testing.T) {
	plan, tokens := backendtest.HybridPlan(quant.Q8_0, quant.Q4_1), backendtest.RandomTokens(5, 150)
	fused, unfused := start(t, plan, Options{}), start(t, backendtest.ReturningAll(plan), Options{})
	fuses := func(s *backendtest.Session) bool {
		return slices.ContainsFunc(s.Program.(*program).entries[0].stages, func(s stage) bool { _, ok := s.(*gatedStage); return ok })
	}
	if !fuses(fused) || fuses(unfused) {
		t.Fatal("the MLP must be fused, unless its values are returned")
	}
	backendtest.SameRows(t, play(fused, 70, tokens), play(unfused, 70, tokens))
}

func TestAPassAndKeepAllocateNothing(t *testing.T) {
	for _, c := range backendtest.Cases() {
		p, tokens, keep := start(t, c.Plan, Options{Threads: 2}), backendtest.RandomTokens(15, 40), []int{1}
		batch := backend.Batch{Runs: []backend.Run{{Start: c.Tokens, Pages: make([]int, backendtest.Limits.Pages), Logits: 3, Drafts: 2}}}
		var out backend.Outputs
		var err error
		if n := testing.AllocsPerRun(10, func() {
			batch.Runs[0].Tokens, tokens = tokens[:3], tokens[3:]
			err = cmp.Or(err, p.Run(&batch, &out), p.Keep(keep))
		}); n > 0 || err != nil {
			t.Errorf("%s: %v allocations, error %v", c.Name, n, err)
		}
	}
}

func TestProgramsTakeTurnsOnSharedThreads(t *testing.T) {
	first, tokens := newBackend(t, Options{Threads: 2}), backendtest.RandomTokens(6, 90)
	second := newBackend(t, Options{Threads: 7, ShareWith: first})
	if second.pool != first.pool || second.Threads() != 2 {
		t.Fatalf("the second backend has %d threads of its own", second.Threads())
	}
	plans := []*backend.Plan{backendtest.HybridPlan(quant.Q8_0), backendtest.ExpertsPlan(32, 32, quant.Q4_0), backendtest.HybridPlan(quant.F16)}
	var all sync.WaitGroup
	for i, plan := range plans {
		all.Go(func() {
			t.Run(fmt.Sprint(i), func(t *testing.T) { // each closes its program while others may still run
				shared := backendtest.Start(t, []*Backend{first, second}[i%2], plan, backendtest.Limits)
				backendtest.SameRows(t, play(shared, 1+i, tokens), play(start(t, plan, Options{Threads: 1}), 90, tokens))
			})
		})
	}
	all.Wait()
}

func TestAnNGramTableIsNotResident(t *testing.T) {
	plan := backendtest.StreamsPlan(32, quant.Q8_0)
	small, op := measure(t, plan), plan.Ops[2].(backend.NGram)
	op.Table[0].Rows, op.Table[0].Data = 1<<15, make([]byte, quant.Q8_0.RowBytes(32)<<15)
	if large := measure(t, plan); large != small {
		t.Errorf("a longer table changes %+v to %+v", small, large)
	}
}

// dumpAll runs tokens in one pass, and returns every value.
func dumpAll(t *testing.T, plan *backend.Plan, tokens []int32) map[backend.Value][][]float32 {
	t.Helper()
	all, values := backendtest.ReturningAll(plan), map[backend.Value][][]float32{}
	batch := backend.Batch{Runs: []backend.Run{{Tokens: tokens, Pages: []int{0}, Logits: len(tokens)}}}
	for i, rows := range start(t, all, Options{}).Do(backendtest.Step{Batch: batch}).Results {
		values[all.Results[i]] = rows
	}
	return values
}
