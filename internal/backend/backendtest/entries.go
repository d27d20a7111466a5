package backendtest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/reference"
	"github.com/idem-llm/idem/internal/base/quant"
)

var masks = []backend.Mask{{First: 3}, {Ahead: true}, {Window: 5}, {Window: 20, Ahead: true}}

// draftAfter takes tokens through the main plan up to start, and the rest through the draft.
func draftAfter(tokens []int32, start int) (steps []Step) {
	for at := 0; at < start; at += maxChunk {
		run := backend.Run{Tokens: tokens[at:min(at+maxChunk, start)], Start: at, Pages: pagesOf(0)}
		steps = append(steps, Step{Batch: backend.Batch{Runs: []backend.Run{run}}})
	}
	run := backend.Run{Tokens: tokens[start:], Start: start, Pages: pagesOf(0), Logits: len(tokens) - start}
	return append(steps, Step{Batch: backend.Batch{Entry: backend.DraftEntry, Runs: []backend.Run{run}}})
}

// maskedEntries has a run that crosses a segment's end and is longer than the ring.
func (s *suite) maskedEntries(t *testing.T) {
	for _, mask := range masks {
		for _, c := range []AttentionCase{{}, {Window: 13}, {Window: mask.Window / 2, Storage: backend.StoreInt8}} {
			name := fmt.Sprintf("%+v,window=%d", mask, c.Window)
			if c.Storage == backend.StoreInt8 {
				name += ",int8"
			}
			t.Run(name, func(t *testing.T) {
				start := s.length(arith.SegmentTokens - 9)
				c.Heads, c.KVHeads, c.HeadDim = 2, 1, 8
				s.inLockstep(t, c.WithDraft(mask), draftAfter(RandomTokens(2, start+s.length(twoPages)), start)...)
			})
		}
	}
}

// storedEntries attends, in every way, to what a Store has kept.
func (s *suite) storedEntries(t *testing.T) {
	for _, c := range attentionCases {
		t.Run(c.name, func(t *testing.T) {
			start := s.length(2*backend.PageTokens - 3)
			s.inLockstep(t, c.WithDraft(backend.Mask{}), draftAfter(RandomTokens(5, start+9), start)...)
		})
	}
}

// drafterPlan has an entry that reads every kind of whole plane, and has the ops that only entries may.
func drafterPlan() *backend.Plan {
	const width, taps, group = 32, 3, 8
	write := func() (*Planner, backend.Value) {
		p := NewPlanner(quant.Q8_0)
		x := p.delta(p.Add(backend.Embed{Out: p.Value(width), Table: p.Matrix(Vocab, width)}), shape{width: width, kvHeads: 1, keyDim: 8, valueDim: 16, taps: 4}, false)
		for i, op := range p.Ops {
			switch op := op.(type) {
			case backend.Conv:
				op.Plane = 1
				p.Ops[i] = op
			case backend.Delta:
				op.Plane = 2
				p.Ops[i] = op
			}
		}
		return p, x
	}
	p, x := write()
	p.Add(backend.Shift{In: x, Out: p.Like(x), Plane: 3})
	p.Logits = p.Add(backend.Pick{In: x, Out: p.Like(x)})

	d, x := write()
	recalled, shifted := d.Add(backend.Recall{Out: d.Value(width), Plane: 3}), d.Add(backend.Shift{In: x, Out: d.Like(x), Plane: 3})
	x = d.Linear(d.Add(backend.Concat{In: []backend.Value{x, recalled, shifted}, Out: d.Value(3 * width)}), width)
	x = d.Add(backend.DynamicConv{
		In: x, Corrections: d.Linear(x, 5+taps*width/group), Out: d.Like(x), Taps: taps, Group: group, Base: d.Uniform(taps*width, 0, 1), Offset: 5,
	})
	hidden := d.Add(backend.Pick{In: d.Add(backend.Scale{In: x, Out: d.Like(x), Factor: 0.37}), Out: d.Like(x)})
	d.Results = []backend.Value{hidden}
	p.Entries = []backend.Entry{{Name: backend.DraftEntry, Plan: *d.Finish(hidden, d.Matrix(Vocab, width))}}
	return &p.Plan
}

func (s *suite) drafter(t *testing.T) {
	plan, tokens := drafterPlan(), RandomTokens(8, 12)
	first := backend.Batch{Runs: []backend.Run{{Tokens: tokens[:5], Pages: pagesOf(0)}, {Tokens: tokens[5:6], Pages: pagesOf(1), Slot: 1}}}
	draft := backend.Batch{Entry: backend.DraftEntry, Runs: []backend.Run{
		{Tokens: tokens[6:], Start: 5, Pages: pagesOf(0), Logits: 4},
		{Tokens: tokens[:2], Start: 1, Pages: pagesOf(1), Slot: 1, Logits: 2, Hidden: NewPlanner().Uniform(32, 0, 1)},
	}}
	next := backend.Batch{Runs: []backend.Run{{Tokens: tokens[6:8], Start: 5, Pages: pagesOf(0), Logits: 1}}}
	s.inLockstep(t, plan, Step{Batch: first}, Step{Batch: draft}, Step{Batch: draft}, Step{Batch: next})

	first.Entry = backend.DraftEntry
	wantError(t, s.start(t, plan).Run(&first, new(backend.Outputs)), "cannot start a sequence")
}

// inputsAndResults runs some layers from the middle of a model: rows go in, and rows come out.
func (s *suite) inputsAndResults(t *testing.T) {
	p := NewPlanner(quant.Q8_0, quant.F16)
	x, other := p.input(smallShape.width), p.input(7)
	middle := p.delta(x, smallShape, false)
	last := p.attention(middle, smallShape)
	picked := p.Add(backend.Pick{In: last, Out: p.Like(last)})
	p.Logits, p.Results = backend.None, []backend.Value{last, picked, other, middle, last}
	inputs := func(rows int) [][]float32 {
		return [][]float32{p.Uniform(rows*smallShape.width, 0, 1), p.Uniform(rows*7, 0, 1)}
	}
	first := backend.Batch{Inputs: inputs(9), Runs: []backend.Run{
		{Tokens: make([]int32, 6), Pages: pagesOf(0), Logits: 3, Drafts: 2, Snapshots: []backend.Snapshot{{After: 2, Slot: 2}}},
		{Tokens: make([]int32, 3), Pages: pagesOf(1), Slot: 1},
	}}
	second := backend.Batch{Inputs: inputs(1), Runs: []backend.Run{{Tokens: make([]int32, 1), Start: 5, Pages: pagesOf(0)}}}
	s.inLockstep(t, &p.Plan, Step{first, []int{1, 0}}, Step{Batch: second})

	second.Inputs = inputs(2)
	wantError(t, s.start(t, &p.Plan).Run(&second, new(backend.Outputs)), "not 1 rows of")
}

// expertsEntry runs a layer's experts from its rows and its router's scores.
func expertsEntry(name string, width, count int, types ...quant.Type) backend.Entry {
	const top = 2
	p := NewPlanner(types...)
	x, scores := p.input(width), p.input(count)
	routes := p.Add(backend.Route{In: scores, Out: p.Value(2 * top), Top: top, Normalise: true})
	results := p.Add(backend.Experts{In: x, Routes: routes, Out: p.Value(top * width), Experts: p.experts(count, width, 32)})
	p.Logits, p.Results = backend.None, []backend.Value{p.Add(backend.Mix{In: results, Routes: routes, Out: p.Like(x)})}
	return backend.Entry{Name: name, Plan: p.Plan}
}

// rowWiseEntries come between a pass and its Keep, or are all that a program has.
func (s *suite) rowWiseEntries(t *testing.T) {
	const width, count = 64, 5
	entries := []backend.Entry{expertsEntry("a", width, count, quant.Q4_0), expertsEntry("b", width, count, quant.F16)}
	var steps []Step
	for i, rows := range []int{1, s.length(Limits.Rows), 0, 3} {
		p := NewPlanner()
		steps = append(steps, Step{Batch: backend.Batch{Entry: entries[i%2].Name, Inputs: [][]float32{p.Uniform(rows*width, 0, 1), p.Uniform(rows*count, 0, 2)}}})
	}
	s.inLockstep(t, &backend.Plan{Logits: backend.None, Entries: entries}, steps...)

	plan, tokens := HybridPlan(quant.Q8_0), RandomTokens(9, 9)
	plan.Entries = entries
	got, want := s.start(t, plan), Start(t, reference.Backend{}, plan, Limits)
	pass := Step{backend.Batch{Runs: []backend.Run{{Tokens: tokens, Pages: pagesOf(0), Logits: 5, Drafts: 4}}}, []int{3}}
	var out backend.Outputs
	must(t, got.Run(&pass.Batch, &out))
	wanted := want.Do(pass)
	for _, step := range steps {
		got.sameOutputs(got.Do(step), want.Do(step))
	}
	withRuns := steps[0].Batch
	withRuns.Runs = slices.Clone(pass.Batch.Runs)
	wantError(t, got.Run(&withRuns, new(backend.Outputs)), "inputs alone")
	must(t, got.Keep(pass.Keep))
	SameRows(t, out.Logits, wanted.Logits)
	if where := stateDiffers(got, want, pass); where != "" {
		t.Fatal(where)
	}
}
