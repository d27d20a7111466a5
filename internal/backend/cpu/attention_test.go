package cpu

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// attentionCase is one attention op, whose inputs are looked up by token and whose output is the logits.
type attentionCase struct {
	heads, kvHeads, headDim int
	storage                 backend.Storage
	window                  int
	block, top              int // of an index, if positive
	indexHeads, indexDim    int
}

var attentionCases = map[string]attentionCase{
	"dense":               {heads: 2, kvHeads: 1, headDim: 24},
	"q8":                  {heads: 2, kvHeads: 2, headDim: 96, storage: backend.StoreQ8},
	"window of 1":         {heads: 2, kvHeads: 1, headDim: 16, window: 1},
	"window within block": {heads: 2, kvHeads: 2, headDim: 70, window: 11},
	"window of a page":    {heads: 10, kvHeads: 2, headDim: 16, window: 64},
	"window past segment": {heads: 2, kvHeads: 1, headDim: 16, window: segmentTokens + 21},
	"q8 window":           {heads: 6, kvHeads: 2, headDim: 128, storage: backend.StoreQ8, window: 100},
	"sparse":              {heads: 4, kvHeads: 2, headDim: 70, block: 4, top: 9, indexHeads: 4, indexDim: 20},
	"sparse past segment": {heads: 2, kvHeads: 1, headDim: 16, block: 4, top: 140, indexHeads: 1, indexDim: 16},
	"sparse by position":  {heads: 1, kvHeads: 1, headDim: 16, block: 1, top: 37, indexHeads: 2, indexDim: 16},
	"sparse by page":      {heads: 1, kvHeads: 1, headDim: 32, storage: backend.StoreQ8, block: 64, top: 1, indexHeads: 3, indexDim: 7},
	"q8 sparse":           {heads: 6, kvHeads: 2, headDim: 96, storage: backend.StoreQ8, block: 4, top: 21, indexHeads: 2, indexDim: 32},
}

// attentionInputs has a row for each token.
type attentionInputs struct{ q, k, v, indexQ, indexK [][]float32 }

// write returns a plan that lacks only its attention op and what follows.
func (c attentionCase) write() (*planner, backend.Attention, attentionInputs) {
	p := &planner{random: rand.New(rand.NewPCG(3, 4))}
	embed := func(width int, rows *[][]float32) backend.Value {
		x, data := make([]float32, testVocab*width), make([]byte, 4*testVocab*width)
		for i := range x {
			x[i] = 4 * (p.random.Float32() - 0.5)
		}
		quant.Encode(quant.F32, data, x)
		*rows = slices.Collect(slices.Chunk(x, width))
		table := &backend.Matrix{Name: "test", Rows: testVocab, Cols: width, Stored: quant.F32, Type: quant.F32, Data: data}
		return p.add(backend.Embed{Out: p.value(width), Table: table})
	}
	var in attentionInputs
	op := backend.Attention{
		Q: embed(c.heads*c.headDim, &in.q), K: embed(c.kvHeads*c.headDim, &in.k), V: embed(c.kvHeads*c.headDim, &in.v),
		Heads: c.heads, KVHeads: c.kvHeads, HeadDim: c.headDim, Storage: c.storage, Window: c.window, Plane: 1,
	}
	if c.block > 0 {
		op.Index = &backend.Index{
			Q: embed(c.indexHeads*c.indexDim, &in.indexQ), K: embed(c.indexDim, &in.indexK), Block: c.block, Top: c.top,
			KeyGain: p.uniform(c.indexDim, 1, 0.5), Eps: 0.1, Freqs: []float64{1, 0.1, 0.01}, Scale: 1.1,
		}
	}
	return p, op, in
}

func (c attentionCase) plan(mask backend.Mask) *backend.Plan {
	p, op, _ := c.write()
	op.Mask, op.Out = mask, p.like(op.Q)
	p.Logits = p.add(backend.Pick{In: p.add(op), Out: p.like(op.Q)})
	return &p.Plan
}

func eachAttentionCase(t *testing.T, test func(t *testing.T, c attentionCase, plan *backend.Plan)) {
	for name, c := range attentionCases {
		if testing.Short() && name != "window within block" && name != "sparse by page" { // emulation is slow
			continue
		}
		t.Run(name, func(t *testing.T) { test(t, c, c.plan(backend.Mask{})) })
	}
}

func TestAttentionDependsOnlyOnItsSequence(t *testing.T) {
	available, _ := ISAs()
	tokens, others := randomTokens(1, longRow), [][]int32{randomTokens(2, segmentTokens+90), randomTokens(3, 100)}
	if testing.Short() {
		tokens, others[0] = tokens[:150], others[0][:70]
	}
	eachAttentionCase(t, func(t *testing.T, c attentionCase, plan *backend.Plan) {
		first := compileForTest(t, plan, Options{Threads: 1})
		want := play(t, first, always(sequences*maxChunk), tokens)
		r := rand.New(rand.NewPCG(uint64(c.headDim), 0))
		mixed := func() int { return 1 + r.IntN([]int{1, 8, 70, maxChunk}[r.IntN(4)]) }
		sameLogits(t, play(t, compileForTest(t, plan, Options{ISA: available[0]}), mixed, tokens[:135]), want[:135])
		for _, isa := range available[1:] {
			p := compileForTest(t, plan, Options{ISA: isa, Threads: 2 + r.IntN(3)})
			sameLogits(t, play(t, p, mixed, tokens, others[0], others[1]), want)
			if !bytes.Equal(p.(*program).Slot(0), first.(*program).Slot(0)) {
				t.Fatalf("%s ends with another slot", isa)
			}
		}
		sameLogits(t, play(t, compileForTest(t, plan, Options{Threads: 2}), always(1), tokens), want)
	})
}

func TestAttentionKeepsOnlyAcceptedDrafts(t *testing.T) {
	tokens := [][]int32{randomTokens(7, 330), randomTokens(8, 90), randomTokens(9, 20)}
	eachAttentionCase(t, func(t *testing.T, _ attentionCase, plan *backend.Plan) {
		plain, p := compileForTest(t, plan, Options{Threads: 1}), compileForTest(t, plan, Options{Threads: 3})
		play(t, p, always(1), tokens[0][:1]) // for its poison
		for i, got := range speculate(t, p, rand.New(rand.NewPCG(1, 0)), tokens) {
			sameLogits(t, got, play(t, plain, always(maxChunk), tokens[i]))
			if !bytes.Equal(p.(*program).Slot(i), plain.(*program).Slot(0)) {
				t.Fatalf("sequence %d ends with another slot than plain decoding leaves", i)
			}
		}
	})
}

// The pages that are shared and cut were filled by a sequence that went on otherwise.
func TestAttentionResumesFromAnyCut(t *testing.T) {
	tokens, other := randomTokens(6, 300), randomTokens(7, 300)
	own, copied := []int{0, 1, 2, 3, 4}, []int{5, 6, 7, 8, 9}
	eachAttentionCase(t, func(t *testing.T, _ attentionCase, plan *backend.Plan) {
		p := compileForTest(t, plan, Options{Threads: 2})
		want := play(t, p, always(maxChunk), tokens)
		for _, cut := range []int{6, 64, 131, 253} {
			first := slices.Concat(tokens[:cut], other[cut:])
			snapshots := []backend.Snapshot{{After: 1, Slot: 3}, {After: cut - 5, Slot: 2}, {After: cut - 5, Slot: 1}}
			mustRun(t, p, &backend.Batch{Runs: []backend.Run{{Tokens: first[:5], Pages: own}}})
			mustRun(t, p, &backend.Batch{Runs: []backend.Run{{Tokens: first[5:], Start: 5, Pages: own, Snapshots: snapshots}}})
			shared := cut / pageTokens
			sameLogits(t, mustRun(t, p, &backend.Batch{
				PageCopies: []backend.Copy{{From: own[shared], To: copied[shared]}},
				Runs: []backend.Run{{
					Tokens: tokens[cut:], Start: cut, Pages: slices.Concat(own[:shared], copied[shared:]), Slot: 1, Logits: len(tokens) - cut,
				}},
			}), want[cut:])
		}
	})
}

// withDraft returns a plan that only stores, and whose draft attends.
func (c attentionCase) withDraft(mask backend.Mask) *backend.Plan {
	p, op, _ := c.write()
	p.add(op.Store())
	p.Logits = p.add(backend.Pick{In: op.Q, Out: p.like(op.Q)})
	p.Entries = []backend.Entry{{Name: backend.DraftEntry, Plan: *c.plan(mask)}}
	return &p.Plan
}

// draftAfter returns what the draft makes of the tokens after those that the main plan has run.
func draftAfter(t *testing.T, plan *backend.Plan, tokens []int32, start int) [][]float32 {
	t.Helper()
	p, pages := compileForTest(t, plan, Options{Threads: 2}), rand.New(rand.NewPCG(0, 0)).Perm(testPages)
	play(t, p, always(1), tokens[:1]) // for its poison
	mustRun(t, p, &backend.Batch{Runs: []backend.Run{{Tokens: tokens[:start], Pages: pages}}})
	before := slices.Clone(p.(*program).Slot(0))
	rows := mustRun(t, p, &backend.Batch{Entry: backend.DraftEntry, Runs: []backend.Run{
		{Tokens: tokens[start:], Start: start, Pages: pages, Logits: len(tokens) - start},
	}})
	if !bytes.Equal(p.(*program).Slot(0), before) {
		t.Fatal("the draft changed its slot")
	}
	return rows
}

func TestADraftAttendsToWhatWasStored(t *testing.T) {
	tokens := randomTokens(5, 220)
	eachAttentionCase(t, func(t *testing.T, c attentionCase, plan *backend.Plan) {
		want := play(t, compileForTest(t, plan, Options{}), always(maxChunk), tokens)
		sameLogits(t, draftAfter(t, c.withDraft(backend.Mask{}), tokens, 141), want[141:])
	})
}

func TestAttentionAllocatesNothing(t *testing.T) {
	eachAttentionCase(t, func(t *testing.T, _ attentionCase, plan *backend.Plan) {
		p, keep := compileForTest(t, plan, Options{Threads: 2}), []int{1}
		batch := backend.Batch{Runs: []backend.Run{{Tokens: []int32{1, 2, 3}, Start: longRow - 3, Pages: make([]int, testPages), Drafts: 2}}}
		var out backend.Outputs
		var err error
		if n := testing.AllocsPerRun(10, func() { err = cmp.Or(err, p.Run(&batch, &out), p.Keep(keep)) }); n > 0 || err != nil {
			t.Errorf("%v allocations, error %v", n, err)
		}
	})
}

func TestAttentionStateSizes(t *testing.T) {
	const f16 = 2 * 2 * 2 * 128 // of a position
	for _, c := range []struct {
		attentionCase
		page, slot int64
	}{
		{attentionCase{}, pageTokens * f16, 0},
		{attentionCase{storage: backend.StoreQ8}, pageTokens * f16 * 34 / 64, 0},
		{attentionCase{window: 1024}, 0, 1024 * f16},
		{attentionCase{window: 1025, storage: backend.StoreQ8}, 0, (1024 + pageTokens) * f16 * 34 / 64},
		{attentionCase{block: 4, top: 512, indexHeads: 4, indexDim: 128}, pageTokens*f16 + pageTokens/4*2*128, 4 * 128},
	} {
		c.heads, c.kvHeads, c.headDim = 4, 2, 128
		for _, limits := range []backend.Limits{leastLimits, {Rows: 4096, Logits: 1, Context: 1 << 20, Drafts: 9}} {
			if got, err := measure(t, c.plan(backend.Mask{}), limits); err != nil || got.Page != c.page || got.Slot != c.slot {
				t.Errorf("%+v: pages of %d bytes and slots of %d, error %v", c, got.Page, got.Slot, err)
			}
		}
	}
}

func TestAttentionThatCannotBeStoredIsRefused(t *testing.T) {
	for want, c := range map[string]attentionCase{
		"q8_0 needs heads of a multiple of 32 values, and this model's have 80": {headDim: 80, storage: backend.StoreQ8},
		"blocks of 3 positions": {headDim: 16, block: 3, top: 1, indexHeads: 1, indexDim: 8},
		"does not fit":          {headDim: 16, block: 4, top: 1, indexHeads: 1, indexDim: 8, window: 9},
	} {
		c.heads, c.kvHeads = 1, 1
		if _, err := measure(t, c.plan(backend.Mask{}), leastLimits); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
