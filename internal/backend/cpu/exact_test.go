package cpu

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

const (
	longRow   = 2*segmentTokens + 70
	sequences = 3
	maxChunk  = 200
	maxDrafts = deltaTokens + 6
	testPages = longRow/backend.PageTokens + 1 // for each sequence
)

var (
	smallShape = shape{width: 96, heads: 2, kvHeads: 1, headDim: 32, pairs: 16, keyDim: 16, valueDim: 32, taps: 4}
	oddShape   = shape{width: 50, heads: 6, kvHeads: 2, headDim: 70, pairs: 19, keyDim: 11, valueDim: 39, taps: 3}
)

var testLimits = backend.Limits{
	Rows: sequences * maxChunk, Logits: sequences * maxChunk, Context: longRow, Pages: sequences * testPages, Slots: 2 * sequences,
	Drafts: sequences * maxDrafts,
}

func compileForTest(t testing.TB, plan *backend.Plan, options Options) backend.Program {
	t.Helper()
	return compileWithLimits(t, plan, options, testLimits)
}

func compileWithLimits(t testing.TB, plan *backend.Plan, options Options, limits backend.Limits) backend.Program {
	t.Helper()
	b, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	p, err := b.Compile(plan, limits)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p
}

var leastLimits = backend.Limits{Rows: 1, Logits: 1, Context: 1}

func measure(t *testing.T, plan *backend.Plan, limits backend.Limits) (backend.Memory, error) {
	t.Helper()
	b, err := New(Options{})
	if err != nil {
		t.Fatal(err)
	}
	footprint, err := b.Measure(plan, limits)
	return footprint.Host, err
}

func randomTokens(seed uint64, n int) []int32 {
	r, tokens := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range tokens {
		tokens[i] = r.Int32N(testVocab)
	}
	return tokens
}

// play runs sequences side by side in chunks of the sizes that chunk gives, and returns the logits of
// the first. State starts as NaN, so any read of what a sequence has not written shows.
func play(t *testing.T, p backend.Program, chunk func() int, tokens ...[]int32) (logits [][]float32) {
	t.Helper()
	poison := func(b []byte) {
		for i := range b {
			b[i] = 0xff
		}
	}
	pages := rand.New(rand.NewPCG(uint64(len(tokens)), 0)).Perm(p.Limits().Pages)
	for _, page := range pages {
		poison(p.(*program).Page(page))
	}
	for slot := range p.Limits().Slots {
		poison(p.(*program).Slot(slot))
	}
	done := make([]int, len(tokens))
	for done[0] < len(tokens[0]) {
		var batch backend.Batch
		for i := len(tokens) - 1; i >= 0; i-- {
			if n := min(chunk(), len(tokens[i])-done[i]); n > 0 {
				batch.Runs = append(batch.Runs, backend.Run{
					Tokens: tokens[i][done[i]:][:n], Start: done[i], Pages: pages[i*testPages:], Slot: i, Logits: min(n, i),
				})
				done[i] += n
			}
		}
		first := &batch.Runs[len(batch.Runs)-1]
		first.Logits = len(first.Tokens)
		rows := mustRun(t, p, &batch)
		logits = append(logits, rows[len(rows)-first.Logits:]...)
	}
	return logits
}

func mustRun(t *testing.T, p backend.Program, batch *backend.Batch) (rows [][]float32) {
	t.Helper()
	var out backend.Outputs
	if err := p.Run(batch, &out); err != nil {
		t.Fatal(err)
	}
	for _, row := range out.Logits {
		rows = append(rows, slices.Clone(row))
	}
	return rows
}

func always(n int) func() int { return func() int { return n } }

func sameLogits(t *testing.T, got, want [][]float32) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d rows, want %d", len(got), len(want))
	}
	for position, row := range want {
		for token, w := range row {
			if g := got[position][token]; math.Float32bits(g) != math.Float32bits(w) || math.IsNaN(float64(g)) {
				t.Fatalf("position %d, token %d: logit %g, want %g", position, token, g, w)
			}
		}
	}
}

func TestLogitsDependOnlyOnTheirSequence(t *testing.T) {
	plans := map[string]*backend.Plan{
		"ragged": randomPlan(oddShape, quant.F32, quant.BF16),
		"mixed":  randomPlan(smallShape, quant.Q8_0, quant.Q4_0, quant.F16, quant.Q5_1),
	}
	for _, typ := range quant.Supported() {
		s := smallShape
		s.width = max(s.width, typ.BlockSize())
		plans[typ.String()] = randomPlan(s, typ)
	}
	available, missing := ISAs()
	tokens, others := randomTokens(1, longRow), [][]int32{randomTokens(2, segmentTokens+90), randomTokens(3, 100)}
	for name, plan := range plans {
		t.Run(name, func(t *testing.T) {
			want := play(t, compileForTest(t, plan, Options{Threads: 1}), always(maxChunk), tokens)
			r := rand.New(rand.NewPCG(uint64(len(plan.Ops[0].(backend.Embed).Table.Data)), 0))
			mixed := func() int { return 1 + r.IntN([]int{1, 8, 70, maxChunk}[r.IntN(4)]) }
			for _, isa := range available {
				t.Run(isa, func(t *testing.T) {
					p := compileForTest(t, plan, Options{ISA: isa, Threads: 2 + r.IntN(7)})
					if isa == "purego" && name != "mixed" { // it is slow, and only attention has late boundaries
						sameLogits(t, play(t, p, mixed, tokens[:150]), want[:150])
						return
					}
					sameLogits(t, play(t, p, mixed, tokens, others[0], others[1]), want)
					if isa != "purego" {
						sameLogits(t, play(t, p, always(1), tokens), want)
					}
				})
			}
		})
	}
	for _, isa := range missing {
		t.Run(isa, func(t *testing.T) { t.Skip("this CPU lacks", isa) })
	}
}

func TestEveryChunkSizeAndThreadCount(t *testing.T) {
	plan, tokens := randomPlan(smallShape, quant.Q4_0), randomTokens(4, segmentTokens+70)
	want := play(t, compileForTest(t, plan, Options{Threads: 1}), always(maxChunk), tokens)
	for threads := 1; threads <= 8; threads++ {
		p := compileForTest(t, plan, Options{Threads: threads})
		for chunk := threads; chunk <= 72; chunk += 8 {
			sameLogits(t, play(t, p, always(chunk), tokens), want)
		}
	}
}

func TestFusionChangesNothing(t *testing.T) {
	plan, tokens := randomPlan(smallShape, quant.Q8_0, quant.Q4_1), randomTokens(5, 150)
	unfused := compileForTest(t, returningAll(plan), Options{})
	fused := compileForTest(t, plan, Options{})
	if !slices.ContainsFunc(fused.(*program).entries[0].stages, func(s stage) bool { _, ok := s.(*gatedStage); return ok }) {
		t.Fatal("the MLP was not fused")
	}
	want := play(t, unfused, always(70), tokens)
	sameLogits(t, play(t, fused, always(70), tokens), want)
}

func TestResumingFromASnapshot(t *testing.T) {
	tokens := randomTokens(6, 150)
	p := compileForTest(t, randomPlan(oddShape, quant.F16), Options{Threads: 3})
	snapshots := []backend.Snapshot{{After: 1, Slot: 1}, {After: 64, Slot: 2}, {After: 100, Slot: 3}, {After: 149, Slot: 4}}
	want := mustRun(t, p, &backend.Batch{Runs: []backend.Run{
		{Tokens: tokens, Pages: []int{0, 1, 2}, Snapshots: snapshots, Logits: len(tokens)},
	}})
	for _, s := range snapshots {
		shared := s.After / backend.PageTokens
		pages := append([]int{0, 1, 2}[:shared], 3, 4, 5)
		sameLogits(t, mustRun(t, p, &backend.Batch{
			PageCopies: []backend.Copy{{From: shared, To: 3}},
			SlotCopies: []backend.Copy{{From: s.Slot, To: 5}},
			Runs:       []backend.Run{{Tokens: tokens[s.After:], Start: s.After, Pages: pages, Slot: 5, Logits: len(tokens) - s.After}},
		}), want[s.After:])
	}
}

func TestAPassAllocatesNothing(t *testing.T) {
	p := compileForTest(t, randomPlan(smallShape, quant.Q8_0), Options{Threads: 2})
	batch := backend.Batch{Runs: []backend.Run{{Tokens: []int32{1, 2}, Start: longRow - 2, Pages: make([]int, testPages), Logits: 1}}}
	var out backend.Outputs
	var err error
	if allocations := testing.AllocsPerRun(50, func() { err = cmp.Or(err, p.Run(&batch, &out)) }); allocations > 0 || err != nil {
		t.Errorf("%v allocations in a pass, error %v", allocations, err)
	}
}
