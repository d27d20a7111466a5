package cpu

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

func TestLargeFamiliesOpsKeepThePromise(t *testing.T) {
	tokens := [][]int32{randomTokens(11, 130), randomTokens(12, 40), randomTokens(13, 9)}
	if testing.Short() {
		tokens = [][]int32{tokens[0][:24], tokens[2]}
	}
	available, _ := ISAs()
	for name, plan := range largePlans() {
		unfused := compileForTest(t, returningAll(plan), Options{Threads: 1})
		want := play(t, unfused, always(maxChunk), tokens[0])
		for seed, isa := range available {
			t.Run(name+"/"+isa, func(t *testing.T) {
				r := rand.New(rand.NewPCG(uint64(seed), uint64(len(name))))
				p := compileForTest(t, plan, Options{ISA: isa, Threads: 2 + r.IntN(7)})
				mixed := func() int { return 1 + r.IntN([]int{1, 8, 90}[r.IntN(3)]) }
				if isa == "purego" { // it is slow
					sameLogits(t, play(t, p, mixed, tokens[0][:20]), want[:20])
					return
				}
				sameLogits(t, play(t, p, mixed, tokens...), want)
				sameLogits(t, play(t, p, always(1), tokens[0]), want)
				sameLogits(t, speculate(t, p, r, tokens)[0], want)
			})
		}
	}
}

func TestEarlierTokensResumeFromASnapshot(t *testing.T) {
	tokens := randomTokens(14, 30)
	p := compileForTest(t, streamsPlan(32, quant.Q8_0), Options{Threads: 3})
	for after := 1; after < len(tokens); after++ {
		want := mustRun(t, p, &backend.Batch{Runs: []backend.Run{
			{Tokens: tokens, Pages: []int{0}, Snapshots: []backend.Snapshot{{After: after, Slot: 1}}, Logits: len(tokens) - after},
		}})
		sameLogits(t, mustRun(t, p, &backend.Batch{Runs: []backend.Run{
			{Tokens: tokens[after:], Start: after, Pages: []int{0}, Slot: 1, Logits: len(tokens) - after},
		}}), want)
	}
}

func TestAnNGramTableIsNotResident(t *testing.T) {
	plan := streamsPlan(32, quant.Q8_0)
	small, err := measure(t, plan, leastLimits)
	op := plan.Ops[2].(backend.NGram)
	op.Table[0].Rows, op.Table[0].Data = 1<<15, make([]byte, quant.Q8_0.RowBytes(32)<<15)
	large, err2 := measure(t, plan, leastLimits)
	if err := cmp.Or(err, err2); err != nil || large != small {
		t.Errorf("a longer table changes %+v to %+v, error %v", small, large, err)
	}
}

func TestMisshapenLargePlansAreRefused(t *testing.T) {
	for name, plan := range largePlans() {
		for v := range plan.Widths {
			plan.Widths[v] += 2
			if plan.Check() == nil {
				t.Errorf("%s: a wrong width of value %d was accepted", name, v)
			}
			plan.Widths[v] -= 2
		}
		for i, op := range plan.Ops {
			if plan.Ops[i] = spoilt(op); plan.Ops[i] != nil && plan.Check() == nil {
				t.Errorf("%s: the spoilt op %d (%T) was accepted", name, i, op)
			}
			plan.Ops[i] = op
		}
	}
}

func spoilt(op backend.Op) backend.Op {
	switch op := op.(type) {
	case backend.Hadamard:
		op.Columns = slices.Repeat([]int32{-1}, len(op.Signs))
		return op
	case backend.NGram:
		op.Offsets = slices.Repeat([]int64{90}, len(op.Offsets))
		return op
	case backend.Experts:
		op.Experts = append(slices.Clone(op.Experts[1:]), backend.Expert{Gate: op.Experts[0].Gate})
		return op
	case backend.Mix:
		op.Routes = op.In
		return op
	}
	return nil
}

func TestLargePassesAllocateNothing(t *testing.T) {
	for name, plan := range largePlans() {
		p, tokens := compileForTest(t, plan, Options{Threads: 2}), randomTokens(15, 40)
		batch := backend.Batch{Runs: []backend.Run{{Pages: []int{0}, Logits: 2}}}
		var out backend.Outputs
		var err error
		if n := testing.AllocsPerRun(10, func() {
			batch.Runs[0].Tokens, tokens = tokens[:3], tokens[3:]
			err = cmp.Or(err, p.Run(&batch, &out))
		}); n > 0 || err != nil {
			t.Errorf("%s: %v allocations in a pass, error %v", name, n, err)
		}
	}
}
