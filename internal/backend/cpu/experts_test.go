package cpu

import (
	"cmp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

func expertOps(plan *backend.Plan) (ops []backend.Experts) {
	for _, op := range plan.Ops {
		if op, ok := op.(backend.Experts); ok {
			ops = append(ops, op)
		}
	}
	return ops
}

// countReads counts the rows that are read of the experts' gates, and has them claim to be mapped.
func countReads(plan *backend.Plan) *atomic.Int64 {
	var reads atomic.Int64
	for _, op := range expertOps(plan) {
		for _, e := range op.Experts {
			plain := *e.Gate
			e.Gate.Release = func([]byte) {}
			e.Gate.Assemble = func(dst []byte, row int) {
				reads.Add(1)
				copy(dst, plain.StoredRow(row, dst))
			}
		}
	}
	return &reads
}

func compileWithin(t *testing.T, plan *backend.Plan, experts int64) backend.Program {
	t.Helper()
	limits := testLimits
	limits.Experts = experts
	return compileWithLimits(t, plan, Options{Threads: 3}, limits)
}

func TestCachedExpertsGiveTheSameBits(t *testing.T) {
	if testing.Short() {
		t.Skip("the cache is the same code on every instruction set")
	}
	tokens := randomTokens(16, 100)
	for _, name := range []string{"experts", "experts ragged", "experts mixed"} {
		plan := largePlans()[name]
		whole := compileWithin(t, plan, 0)
		want, all := play(t, whole, always(maxChunk), tokens), whole.Footprint().Host
		least := compileWithin(t, plan, 1).Footprint().Host.Experts
		if least < 1 || least > all.Experts/10 {
			t.Fatalf("%s: the least bound is %d of %d bytes", name, least, all.Experts)
		}
		for _, bound := range []int64{least, 4 * least, all.Experts - 1} {
			p := compileWithin(t, plan, bound)
			if f := p.Footprint().Host; f.Experts > bound || f.Weights-f.Experts != all.Weights-all.Experts {
				t.Errorf("%s: %+v within %d bytes, and %+v without a bound", name, f, bound, all)
			}
			sameLogits(t, play(t, p, always(maxChunk), tokens), want)
			sameLogits(t, play(t, p, always(1), tokens[:30]), want[:30])
		}
	}
}

func TestTheCacheSparesRepacking(t *testing.T) {
	const hidden, frames = 32, 13 // one token uses 8 experts, and a long pass nearly all 26
	plan := expertsPlan(32, hidden, quant.Q8_0)
	reads := countReads(plan)
	p := compileWithin(t, plan, frames*compileWithin(t, plan, 1).Footprint().Host.Experts)
	repacked := func(tokens []int32) int64 {
		play(t, p, always(maxChunk), tokens)
		return reads.Swap(0) / hidden
	}
	long := randomTokens(17, 150)
	if cold, again := repacked(long), repacked(long); again > cold-frames/3 {
		t.Errorf("a pass repacks %d experts, and %d when it is repeated", cold, again)
	}
	for range 3 {
		repacked(long[:1])
	}
	if n := repacked(long[:1]); n != 0 {
		t.Errorf("a token that is repeated still repacks %d experts", n)
	}

	var out backend.Outputs
	var err error
	batch := backend.Batch{Runs: []backend.Run{{Tokens: long[:40], Pages: []int{0}, Logits: 40}}}
	if n := testing.AllocsPerRun(10, func() { err = cmp.Or(err, p.Run(&batch, &out)) }); n > 0 || err != nil || reads.Load() == 0 {
		t.Errorf("%v allocations in a pass that repacks, error %v", n, err)
	}
}

func TestAFailedRepackingIsNotCached(t *testing.T) {
	plan, tokens := expertsPlan(32, 32, quant.Q8_0), randomTokens(18, 20)
	whole := compileWithin(t, plan, 0)
	want, p := play(t, whole, always(maxChunk), tokens), compileWithin(t, plan, whole.Footprint().Host.Experts-1)
	up := expertOps(plan)[0].Experts[0].Up
	up.Assemble = func([]byte, int) { panic("planted") }
	if p.Run(&backend.Batch{Runs: []backend.Run{{Tokens: tokens, Pages: []int{0}}}}, new(backend.Outputs)) == nil {
		t.Fatal("the pass did not fail")
	}
	up.Assemble = nil
	sameLogits(t, play(t, p, always(maxChunk), tokens), want)
}

func TestAnotherRanksExpertsAreLeftOut(t *testing.T) {
	plan, tokens := expertsPlan(32, 32, quant.Q8_0), randomTokens(19, 20)
	whole, _ := measure(t, plan, leastLimits)
	want, ops := dumpAll(t, plan, tokens), expertOps(plan)
	op := ops[1]
	clear(op.Experts[:len(op.Experts)/2])
	if share, err := measure(t, plan, leastLimits); err != nil || share.Experts != whole.Experts*15/26 {
		t.Errorf("15 of 26 experts take %d of %d bytes, error %v", share.Experts, whole.Experts, err)
	}
	compared := 0
	for row, got := range dumpAll(t, plan, tokens)[op.Out] {
		for place, number := range want[op.Routes][row][:5] {
			if op.Experts[int(number)].Gate == nil {
				continue
			}
			if compared++; !slices.Equal(got[place*32:][:32], want[op.Out][row][place*32:][:32]) {
				t.Fatalf("row %d: the result of expert %v has changed", row, number)
			}
		}
	}
	if compared == 0 {
		t.Error("no row chose a local expert")
	}
	clear(op.Experts)
	dumpAll(t, plan, tokens) // a rank may have none
}

func TestExpertsRunInADraft(t *testing.T) {
	p := newPlanner(quant.Q4_0)
	table := p.matrix(testVocab, 64)
	x := p.add(backend.Embed{Out: p.value(64), Table: table})
	plan := p.finish(p.mixture(p.add(backend.Pick{In: x, Out: p.like(x)}), 6, 2, 32, true), table)
	alone, _ := measure(t, plan, leastLimits)
	plan.Entries = []backend.Entry{{Name: backend.DraftEntry, Plan: *plan}}
	program := compileWithin(t, plan, 0)
	if got := program.Footprint().Host.Experts; got != alone.Experts {
		t.Errorf("the draft's experts take %d bytes more", got-alone.Experts)
	}
	batch := backend.Batch{Runs: []backend.Run{{Tokens: randomTokens(20, 9), Start: 1, Pages: []int{0}, Logits: 4}}}
	want := mustRun(t, program, &batch)
	batch.Entry = backend.DraftEntry
	sameLogits(t, mustRun(t, compileWithin(t, plan, 1), &batch), want)
}
