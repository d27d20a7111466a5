package draft_test

import (
	"math"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/engine/draft"
	"github.com/idem-llm/idem/internal/model"
)

const (
	rigSequences = 6
	rigPages     = 18 // of each sequence
	rigChunk     = 128
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pairing names a target and its drafter; without one the target runs alone.
type pairing struct{ target, drafter, quantize string }

// rig runs sequences by number, each with its own pages and slot.
type rig struct {
	t       *testing.T
	program backend.Program
	neural  *draft.Neural
	done    [rigSequences]int // tokens that the target has run
}

// newRig's state starts as NaN, so a read of what was never written shows.
func newRig(t *testing.T, p pairing, options cpu.Options) *rig {
	t.Helper()
	m, err := model.Open(p.target, model.Options{Quantize: p.quantize})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	plan := m.Plan
	var d *model.Drafter
	if p.drafter != "" {
		d, err = m.OpenDrafter(p.drafter)
		must(t, err)
		t.Cleanup(func() { must(t, d.Close()) })
		plan = d.Plan
	}
	b, err := cpu.New(options)
	must(t, err)
	r := &rig{t: t}
	r.program, err = b.Compile(plan, backend.Limits{
		Rows: rigChunk, Logits: rigChunk, Drafts: rigChunk,
		Context: rigPages * backend.PageTokens, Pages: rigSequences * rigPages, Slots: rigSequences,
	})
	must(t, err)
	t.Cleanup(func() { must(t, r.program.Close()) })
	for page := range rigSequences * rigPages {
		r.set(backend.Page, page, slices.Repeat([]byte{0xff}, int(r.program.Footprint().Page)))
	}
	for slot := range rigSequences {
		r.set(backend.Slot, slot, slices.Repeat([]byte{0xff}, int(r.program.Footprint().Slot)))
	}
	if d != nil {
		r.neural = draft.NewNeural(r.program, draft.Shape{MaxDepth: d.MaxDepth, Recurrent: d.Recurrent, Block: (*draft.Block)(d.Block)})
	}
	return r
}

func (r *rig) get(kind backend.Kind, n int) []byte {
	content, err := backend.StateBytes(r.program, backend.Ref{Kind: kind, N: n})
	must(r.t, err)
	return content
}

func (r *rig) set(kind backend.Kind, n int, content []byte) {
	ref := backend.Ref{Kind: kind, N: n}
	must(r.t, r.program.Reserve(ref))
	must(r.t, r.program.WriteState(ref, func(state []byte) error { copy(state, content); return nil }))
}

func pagesOf(sequence int) []int {
	pages := make([]int, rigPages)
	for i := range pages {
		pages[i] = i*rigSequences + sequence
	}
	return pages
}

// pass runs a sequence's next tokens, of which some are drafts, and returns the logits of all.
func (r *rig) pass(sequence int, tokens []int32, drafts int, snapshots ...backend.Snapshot) (logits [][]float32) {
	r.t.Helper()
	var out backend.Outputs
	must(r.t, r.program.Run(&backend.Batch{Runs: []backend.Run{{
		Tokens: tokens, Start: r.done[sequence], Pages: pagesOf(sequence), Slot: sequence,
		Logits: len(tokens), Drafts: drafts, Snapshots: snapshots,
	}}}, &out))
	r.done[sequence] += len(tokens) - drafts
	for _, row := range out.Logits {
		logits = append(logits, slices.Clone(row))
	}
	return logits
}

func (r *rig) keep(sequence, rows int) {
	r.t.Helper()
	must(r.t, r.program.Keep([]int{rows}))
	r.done[sequence] += rows
}

// catchUp runs what remains of a sequence but its last token.
func (r *rig) catchUp(sequence int, tokens []int32) (logits [][]float32) {
	r.t.Helper()
	for part := range slices.Chunk(tokens[r.done[sequence]:len(tokens)-1], rigChunk) {
		logits = append(logits, r.pass(sequence, part, 0)...)
	}
	return logits
}

// recorded asks for a draft that choose picks, and adds the rows that it was shown to rows.
func recorded(sequence int, tokens []int32, depth int, rows *[][]float32, choose func(int, []float32) int32) draft.Want {
	return draft.Want{
		Tokens: tokens, Pages: pagesOf(sequence), Slot: sequence, Depth: depth,
		Choose: func(position int, logits []float32) (int32, bool) {
			*rows = append(*rows, slices.Clone(logits))
			return choose(position, logits), true
		},
	}
}

func (r *rig) propose(sequence int, tokens []int32, depth int, choose func(int, []float32) int32) (drafted []int32, rows [][]float32) {
	r.t.Helper()
	wants := []draft.Want{recorded(sequence, tokens, depth, &rows, choose)}
	must(r.t, r.neural.Propose(wants))
	if len(wants[0].Draft) != depth {
		r.t.Fatalf("drafted %v, want %d tokens", wants[0].Draft, depth)
	}
	return wants[0].Draft, rows
}

func likeliest(_ int, logits []float32) int32 { return int32(slices.Index(logits, slices.Max(logits))) }

func sameRows(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: %d rows, want %d", what, len(got), len(want))
	}
	same := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) && !math.IsNaN(float64(a)) }
	for i := range want {
		if !slices.EqualFunc(got[i], want[i], same) {
			t.Fatalf("%s: row %d differs", what, i)
		}
	}
}
