package engine

import (
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/engine/sched"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// Each family plays on each instruction set, and is judged by cold runs on the fastest.
func TestEveryFamilyKeepsThePromiseOnEveryInstructionSet(t *testing.T) {
	available, missing := cpu.ISAs()
	for _, v := range modeltest.Variants() {
		t.Run(v.Name, func(t *testing.T) {
			t.Parallel()
			s := variant(t, v).with(ngram)
			for _, isa := range available {
				t.Run(isa, func(t *testing.T) { playConversations(t, s.on(isa)) })
			}
			if !testing.Short() {
				m := &mixer{t: t, subject: s, context: 160}
				if err := m.playAll(mixes(40)); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
	for _, isa := range missing {
		t.Run(isa, func(t *testing.T) { t.Skip("this CPU lacks it") })
	}
}

// playConversations is few tokens, since plain Go is slow, but is chunked, batched, drafted, cached and restored.
func playConversations(t *testing.T, s subject) {
	ask := func(prompt []int32) Request {
		r := request(prompt, 6)
		r.Sampling.Bias = map[int32]float32{0: 30, 1: 28} // so that guesses are often right
		return r
	}
	c := setup{dir: t.TempDir(), chunk: 23, context: 128}
	r := newRig(t, s, c)
	prompt := slices.Concat(text(1, 56), []int32{0, 0, 1, 0, 0, 0, 0})
	first := r.askAll(ask(prompt), ask(edit(prompt, 55)))
	drafted := r.Stats().DraftedTokens
	r.close()
	next := newRig(t, s, c).askAll(ask(first[0].history(1)))[0]
	if first[1].Cached != 55 || next.Restored != 68 || drafted == 0 {
		t.Errorf("%d tokens were shared, %d restored and %d drafted", first[1].Cached, next.Restored, drafted)
	}
}

func TestDraftsCrossTheWrapOfAWindow(t *testing.T) {
	for _, v := range modeltest.Variants() {
		if v.Name != "ripple" && v.Name != "ripple-q8_0" {
			continue
		}
		t.Run(v.Name, func(t *testing.T) {
			// A ring is whole pages, so it wraps where a page ends. Drafts that cross such a place are both
			// kept and dropped, and the tokens before them must stay in sight.
			v.Drafter = ""
			s := variant(t, v)
			ask := request(text(1, 10), 400)
			truth := newRig(t, s, setup{}).askAll(ask)[0].history()
			for _, right := range []bool{true, false} {
				crossings := map[int]bool{}
				r := newRig(t, s.with(func(d *Drafting) { d.Neural, d.Always = seer{truth, right}, true }), setup{
					run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
						if run := b.Runs[0]; run.Drafts > 0 && pagesFor(run.Start+1) < pagesFor(run.Start+len(run.Tokens)) {
							crossings[pagesFor(run.Start+1)] = true
						}
						return p.Run(b, out)
					},
				})
				a := r.askAll(ask)[0]
				if len(crossings) < 5 || a.Accepted == 0 || (a.Accepted == a.Drafted) != right {
					t.Errorf("drafts crossed the ends of pages %v; %d of %d were kept", crossings, a.Accepted, a.Drafted)
				}
			}
		})
	}
}

func TestRippleReplaysALongConversationInBoundedMemory(t *testing.T) {
	tokens := 3000
	if *long {
		tokens = 68000
	}
	// There is room for the pages of the full layers, and for six windows however long it gets.
	const turns, slots = 12, 6
	s := fixture(t, modeltest.Ripple)
	context := tokens * 3 / 2
	r := newRig(t, s, setup{context: context, pages: pagesFor(context), slots: slots, noAudit: true, fixedSlots: true})
	replay(t, r, 1, turns, tokens/turns, 1<<30)
	short := must(s.backend.Measure(s.plan, backend.Limits{Rows: 1, Logits: 1, Context: 256}))
	expect(t, "a window's bytes", r.opts.Memory.Footprint.Slot, short.Slot)
	if longest := r.longest(); longest < tokens {
		t.Errorf("the conversation reached only %d tokens", longest)
	}
	t.Logf("%d tokens in %d pages and %d slots", r.longest(), r.Stats().Pages, r.Stats().Slots)
}

// A slot of Ripple-65B is as large as 64 of its pages.
func TestLargeSnapshotsGiveWayToPages(t *testing.T) {
	s := subject{name: "large slots", backend: fakeBackend{slot: 64 * fakePage}, vocab: fakeVocab}
	const tokens = 20 * sched.Spacing
	for _, slots := range []int{4, 12} {
		r := newRig(t, s, setup{context: tokens + 4000, pages: pagesFor(tokens + 4000), slots: slots})
		replay(t, r, 1, 16, 1000, 1<<30)
		expect(t, "evicted pages", r.Stats().EvictedPages < 16, true) // only the ends of rewritten answers

		prompt := text(1, tokens)
		r.ask(prompt)
		if a := r.ask(edit(prompt, tokens*3/4)); tokens*3/4-a.Cached > 2*tokens/(slots-2) {
			t.Errorf("with room for %d snapshots, an edit at %d resumed from %d", slots, tokens*3/4, a.Cached)
		}
	}
}
