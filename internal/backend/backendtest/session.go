package backendtest

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
)

const (
	maxChunk  = 200
	maxDrafts = 70
	sequences = 3
	longPages = (threeSegments+maxDrafts)/backend.PageTokens + 1 // of the first sequence
	matePages = 3                                                // of each other one

	// poison fills state before a test. It is NaN as any float, so a read of what was never written shows.
	poison = 0xff
)

// Limits are those of the suite's programs.
var Limits = backend.Limits{
	Rows: 300, Logits: 300, Context: longPages * backend.PageTokens, Drafts: sequences * maxDrafts,
	Pages: longPages + (sequences-1)*matePages, Slots: 5,
}

// pagesOf returns a sequence's pages, which are in no order.
func pagesOf(sequence int) []int {
	pages := rand.New(rand.NewPCG(0, 0)).Perm(Limits.Pages)
	if sequence == 0 {
		return pages[:longPages]
	}
	return pages[longPages+(sequence-1)*matePages:][:matePages]
}

// RandomTokens returns n tokens below Vocab.
func RandomTokens(seed uint64, n int) []int32 {
	r, tokens := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range tokens {
		tokens[i] = r.Int32N(Vocab)
	}
	return tokens
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Step is a pass and, unless Keep is nil, the Keep after it.
type Step struct {
	Batch backend.Batch
	Keep  []int
}

// Session is a program under test. Any error fails the test.
type Session struct {
	backend.Program
	t       testing.TB
	backend backend.Backend
	plan    *backend.Plan
	steps   []Step // so far, for Diff
}

// Start compiles a plan, and reserves and poisons every page and slot. The test's end closes the program.
func Start(t testing.TB, b backend.Backend, plan *backend.Plan, limits backend.Limits) *Session {
	t.Helper()
	p, err := b.Compile(plan, limits)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	s := &Session{Program: p, t: t, backend: b, plan: plan}
	for _, ref := range s.refs() {
		must(t, p.Reserve(ref))
		s.write(ref, nil)
	}
	return s
}

// refs lists the pages and slots that have any bytes.
func (s *Session) refs() (refs []backend.Ref) {
	for n := 0; s.Footprint().Page > 0 && n < s.Limits().Pages; n++ {
		refs = append(refs, backend.Ref{Kind: backend.Page, N: n})
	}
	for n := 0; s.Footprint().Slot > 0 && n < s.Limits().Slots; n++ {
		refs = append(refs, backend.Ref{Kind: backend.Slot, N: n})
	}
	return refs
}

func (s *Session) has(kind backend.Kind) bool {
	return kind == backend.Page && s.Footprint().Page > 0 || kind == backend.Slot && s.Footprint().Slot > 0
}

// State returns a copy of a page or slot.
func (s *Session) State(ref backend.Ref) []byte {
	if !s.has(ref.Kind) {
		return nil
	}
	state, err := backend.StateBytes(s, ref)
	must(s.t, err)
	return state
}

// write fills a page or slot with content and then poison.
func (s *Session) write(ref backend.Ref, content []byte) {
	if s.has(ref.Kind) {
		must(s.t, s.WriteState(ref, func(state []byte) error {
			for i := copy(state, content); i < len(state); i++ {
				state[i] = poison
			}
			return nil
		}))
	}
}

// Do returns a copy of a step's outputs, taken after its Keep.
func (s *Session) Do(step Step) backend.Outputs {
	s.t.Helper()
	var out backend.Outputs
	s.steps = append(s.steps, step)
	must(s.t, s.Run(&step.Batch, &out))
	if step.Keep != nil {
		must(s.t, s.Keep(step.Keep))
	}
	return cloneOutputs(out)
}

func cloneOutputs(out backend.Outputs) backend.Outputs {
	clone := func(rows [][]float32) (copies [][]float32) {
		for _, row := range rows {
			copies = append(copies, slices.Clone(row))
		}
		return copies
	}
	copied := backend.Outputs{Logits: clone(out.Logits)}
	for _, rows := range out.Results {
		copied.Results = append(copied.Results, clone(rows))
	}
	return copied
}

// Play runs up to three sequences side by side from their start, and returns all their logits. Sequence i has
// slot i, and only the first may be longer than two pages. Chunk gives the length of a run at a position.
func (s *Session) Play(chunk func(at int) int, tokens ...[]int32) [][][]float32 {
	s.t.Helper()
	return s.advance(tokens, func(rest []int32, at int) ([]int32, int, int) { return rest[:min(chunk(at), len(rest))], 0, 0 })
}

// speculate is Play with drafts that turn wrong at random. Of a long sequence, only the end has any.
func (s *Session) speculate(r *rand.Rand, tokens [][]int32) [][][]float32 {
	s.t.Helper()
	return s.advance(tokens, func(rest []int32, _ int) ([]int32, int, int) {
		if len(rest) > threePages {
			return rest[:min(len(rest)-threePages, maxChunk-maxDrafts)], 0, 0
		}
		committed := min(1+r.IntN(2)*r.IntN(4), len(rest))
		drafts := r.IntN(1 + min([]int{1, 4, 4, 8, maxDrafts}[r.IntN(5)], len(rest)+2))
		right := min([]int{r.IntN(drafts + 1), drafts}[r.IntN(2)], len(rest)-committed)
		return slices.Concat(rest[:committed+right], RandomTokens(r.Uint64(), drafts-right)), drafts, right
	})
}

// advance runs what next makes of the rest of each sequence: some tokens, of which the last are drafts, of which the first are right.
func (s *Session) advance(tokens [][]int32, next func(rest []int32, at int) (run []int32, drafts, right int)) [][][]float32 {
	s.t.Helper()
	logits := make([][][]float32, len(tokens))
	for {
		var step Step
		for i, sequence := range slices.Backward(tokens) {
			if at := len(logits[i]); at < len(sequence) {
				run, drafts, right := next(sequence[at:], at)
				step.Batch.Runs = append(step.Batch.Runs, backend.Run{Tokens: run, Start: at, Pages: pagesOf(i), Slot: i, Logits: len(run), Drafts: drafts})
				step.Keep = append(step.Keep, right)
			}
		}
		if step.Keep == nil {
			return logits
		}
		keep := step.Keep
		if slices.Max(keep) == 0 && len(s.steps)%2 == 0 { // which must be the same as keeping none
			step.Keep = nil
		}
		rows := s.Do(step).Logits
		for i, run := range step.Batch.Runs {
			logits[run.Slot], rows = append(logits[run.Slot], rows[:run.Logits-run.Drafts+keep[i]]...), rows[run.Logits:]
		}
	}
}
