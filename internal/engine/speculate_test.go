package engine

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/draft"
	"github.com/idem-llm/idem/internal/engine/sched"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/sample"
)

// playDrafted plays mixes with grammars, restarts, batches and scarce memory, and judges each answer
// against plain decoding by the target alone.
func playDrafted(t *testing.T, s subject, context, seeds int) Stats {
	m := &mixer{t: t, subject: s, context: context}
	if err := m.playAll(seeds); err != nil {
		t.Fatal(err)
	}
	if m.seen.DraftedTokens == 0 || m.seen.CachedTokens == 0 {
		t.Errorf("the mixes missed something: %+v", m.seen)
	}
	return m.seen
}

func TestDraftedEqualsPlain(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		for name, s := range map[string]subject{
			"right": s.withOracle(), "random": s.withOracle().with(spoiled(0.3)), "wrong": s.withOracle().with(spoiled(1)),
			"ngram": s.with(ngram), "auto": s.withOracle().with(spoiled(0.2)).with(auto),
		} {
			t.Run(name, func(t *testing.T) {
				seen := playDrafted(t, s, 300, mixes(4))
				expect(t, "any accepted", seen.AcceptedTokens > 0, name != "wrong")
			})
		}
	})
	eachNeural(t, func(t *testing.T, s subject) { playDrafted(t, s, 160, mixes(40)) })
	t.Run("ngram on a hybrid", func(t *testing.T) {
		if seen := playDrafted(t, fixture(t, modeltest.Qwen35).with(ngram), 160, mixes(20)); seen.AcceptedTokens == 0 {
			t.Error("nothing was accepted")
		}
	})
}

// forgetful keeps one draft row too few.
type forgetful struct{ backend.Program }

func (f forgetful) Keep(rows []int) error {
	return f.Program.Keep([]int{rows[0] - 1})
}

func TestAWrongRollbackIsCaught(t *testing.T) {
	r := newRig(t, fakeHybrid.withOracle(), setup{})
	r.between(func() { r.Engine.program = forgetful{r.program} })
	if err := r.subject.judge(r.together(request(text(1, 10), 30))[0]); !errors.Is(err, errDiffers) {
		t.Errorf("got %v, want a difference", err)
	}
}

func TestADrafterWithTheTargetsLogitsIsAlwaysRight(t *testing.T) {
	for _, s := range []subject{fakeHybrid.withOracle(), neural(t, neuralPairs[5])} {
		r := newRig(t, s, setup{})
		for _, settings := range []sample.Settings{{}, {Temperature: 1.5, TopK: 20, TopP: 0.9}} {
			ask := request(text(1, 10), 200)
			ask.Sampling, ask.Choice = settings, 1
			if a := r.askAll(ask)[0]; a.Drafted < 150 || a.Accepted != a.Drafted {
				t.Errorf("%s at temperature %v: %d of %d accepted", s.name, settings.Temperature, a.Accepted, a.Drafted)
			}
		}
	}
}

func TestAWarmTurnDraftsAsAColdOne(t *testing.T) {
	test := func(t *testing.T, s subject) {
		var drafts []int32
		c := setup{dir: t.TempDir(), run: recordDrafts(&drafts)}
		ask := func(r *rig, prompt []int32, noCache bool) (answer, []int32) {
			q := request(prompt, 40)
			q.NoCache, drafts = noCache, nil
			return r.askAll(q)[0], drafts
		}
		r := newRig(t, s, c)
		first, _ := ask(r, text(1, 110), false)
		turn := first.history(text(2, 20)...)
		_, cold := ask(r, turn, true)
		warm, warmDrafts := ask(r, turn, false)
		r.close()
		restored, restoredDrafts := ask(newRig(t, s, c), turn, false)
		if warm.Cached < 149 || restored.Restored < 149 || len(cold) == 0 {
			t.Errorf("%d tokens were cached and %d restored; %d drafted", warm.Cached, restored.Restored, warm.Drafted)
		}
		if !slices.Equal(warmDrafts, cold) || !slices.Equal(restoredDrafts, cold) {
			t.Errorf("the drafts differ:\ncold     %v\nwarm     %v\nrestored %v", cold, warmDrafts, restoredDrafts)
		}
	}
	eachNeural(t, test)
	t.Run("ngram", func(t *testing.T) { test(t, fakeHybrid.with(ngram)) })
}

func TestAnEndInsideADraftLeavesTheCacheRight(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		for length := 1; length < 30; length++ {
			r := newRig(t, s.withOracle(), setup{context: 200})
			ask, seen := request(text(length, 50), 0), 0
			ask.Stop = func(int32) bool { seen++; return seen == length }
			a := r.askAll(ask)[0]
			expect(t, "tokens", len(a.tokens), length)
			expect(t, "tokens that the hook saw", seen, length)
			expect(t, "cached in the next turn", r.ask(a.history(1)).Cached, 50+length-1)
			r.close()
		}
	})
}

func TestDraftsStopAtTheContextAndPassSnapshots(t *testing.T) {
	const context = 2*sched.Spacing + 200
	r := newRig(t, fakeHybrid.withOracle(), setup{context: context})
	a := r.askAll(request(text(1, 100), 0))[0]
	expect(t, "finish", a.Finish, FinishContext)
	expect(t, "tokens", len(a.tokens), context-100)
	if resumed := r.ask(edit(a.history(), 2000)[:2100]).Cached; resumed < sched.Spacing {
		t.Errorf("an edit late in the answer resumed from %d", resumed)
	}
}

func TestDraftsGiveWayUnderMemoryPressure(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		r := newRig(t, s.withOracle().with(spoiled(0.1)), setup{context: 400, pages: 9, slots: 4})
		r.askAll(request(text(1, 20), 370), request(text(2, 20), 370), request(text(3, 20), 370))
		if stats := r.Stats(); stats.Preemptions == 0 || stats.AcceptedTokens == 0 {
			t.Errorf("%d preemptions, %d accepted", stats.Preemptions, stats.AcceptedTokens)
		}
	})
}

func TestADraftStartsWithWhatTheGrammarAllows(t *testing.T) {
	for _, s := range []subject{fakeDense.withOracle(), fakeDense.with(ngram)} {
		r := newRig(t, s, setup{run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
			if run := b.Runs[0]; run.Drafts > 0 && (run.Tokens[1] > 4 || run.Tokens[1] == run.Tokens[0]) {
				t.Errorf("the run %v starts with a forbidden draft", run.Tokens)
			}
			return p.Run(b, out)
		}})
		ask := request([]int32{0, 0, 1, 9, 2, 2, 3, 9, 4, 4}, 60)
		ask.Constraint = new(noStutter)
		if r.askAll(ask)[0].Drafted == 0 {
			t.Error("nothing was drafted")
		}
	}
}

type broken struct{ Drafter }

func (broken) Propose([]draft.Want) error { panic("planted") }

func TestFaultsOfDraftingCostOnlyTime(t *testing.T) {
	r := newRig(t, fakeHybrid.withOracle().with(func(d *Drafting) { d.Neural = broken{d.Neural} }), setup{})
	expect(t, "drafted", r.ask(text(1, 10)).Drafted, 0)
	expect(t, "warnings", r.log.count("the drafter failed"), 1)

	r = newRig(t, fakeHybrid.withOracle(), setup{run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
		if b.Runs[0].Drafts > 0 {
			return errors.New("planted")
		}
		return p.Run(b, out)
	}})
	expect(t, "tokens", len(r.askAll(request(text(1, 10), 30))[0].tokens), 30)
}

// Kept draft rows can carry a sequence past the place of a spare snapshot, which is then due after its next row.
func TestASnapshotThatDraftsPassedWaitsForTheNextRow(t *testing.T) {
	r := newRig(t, fakeHybrid.withOracle(), setup{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ask, passed := request(text(1, 10), 2*sched.Spacing), false
	ask.Stop = func(int32) bool {
		r.post(func() {
			if len(r.running) < 2 || passed {
				return
			}
			// For one pass the other sequence runs alone, as after a failed pass, and then this one is cancelled.
			if s, other := r.running[0], r.running[1]; len(s.marks) > 0 && s.marks[0].Position <= s.pos {
				passed, other.aloneUntil = true, other.pos+1
				r.post(cancel)
			}
		})
		return false
	}
	var stream *Stream
	r.between(func() {
		stream = must(r.Submit(ctx, ask))
		must(r.Submit(ctx, request(text(2, 10), 0)))
	})
	a := collect(ask, stream)
	expect(t, "error", a.err, context.Canceled)
	expect(t, "cached", r.ask(a.history()).Cached, len(a.history())-1)
	r.ask(a.history(1))
}
