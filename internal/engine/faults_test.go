package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// panicky is a grammar that panics at one of its calls.
type panicky struct {
	inMask bool
	left   int
}

func (p *panicky) Mask() []uint64 {
	if p.inMask && p.left == 0 {
		panic("planted")
	}
	return nil
}

func (p *panicky) Accept(int32) error {
	p.left--
	if !p.inMask && p.left == 0 {
		panic("planted")
	}
	return nil
}

func TestAPanickingHookFailsAloneAndLeavesSoundState(t *testing.T) {
	for name, plant := range map[string]func(*Request){
		"mask":   func(r *Request) { r.Constraint = &panicky{true, 9} },
		"accept": func(r *Request) { r.Constraint = &panicky{false, 9} },
		"stop":   func(r *Request) { r.Stop = func(int32) bool { panic("planted") } },
		"logits": func(r *Request) { r.Logits = func([]float32) error { panic("planted") } },
	} {
		for _, s := range []subject{fakeHybrid, fakeHybrid.withOracle()} {
			t.Run(name, func(t *testing.T) {
				c, bad := setup{dir: t.TempDir()}, request(text(1, 60), 50)
				r := newRig(t, s, c)
				plant(&bad)
				answers := r.together(bad, request(text(2, 20), 50))
				if err := answers[0].err; err == nil || !strings.Contains(err.Error(), "planted") {
					t.Errorf("got %v", err)
				}
				expect(t, "batch mate", errors.Join(answers[1].err, s.judge(answers[1])), nil)
				expect(t, "drafters given up", r.log.count("failed"), 0)
				r.close()
				expect(t, "restored", newRig(t, s, c).ask(answers[0].history(1)).Restored >= 60, true)
			})
		}
	}
}

func TestAPanicInSamplingFailsAlone(t *testing.T) {
	r := newRig(t, fakeHybrid.withOracle(), setup{})
	bad := request(text(1, 20), 50)
	bad.Stop = func(int32) bool {
		if s := r.running[0]; s.result.Generated == 5 {
			r.post(func() { s.sampling = nil })
		}
		return false
	}
	answers := r.together(bad, request(text(2, 20), 200))
	expect(t, "finish", answers[0].Finish, FinishError)
	expect(t, "batch mate", errors.Join(answers[1].err, r.subject.judge(answers[1])), nil)
	expect(t, "its drafts", answers[1].Accepted > 150, true)
}

// spoilOnce turns a long prompt's state to NaN halfway, where no logit shows it yet, and then calls after.
func spoilOnce(after func()) func(backend.Program, *backend.Batch, *backend.Outputs) error {
	nan := func(state []byte) { copy(state, slices.Repeat([]byte{0xff}, len(state))) }
	return func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
		err := p.Run(b, out)
		for _, run := range b.Runs {
			if after != nil && run.Start > 100 && len(run.Tokens) > 1 {
				alter(p, pageRef(run.Pages[0]), nan)
				if p.Footprint().Slot > 0 {
					alter(p, slotRef(run.Slot), nan)
				}
				after()
				after = nil
			}
		}
		return err
	}
}

func TestNonFiniteStateHarmsNobodyAndLeavesTheCache(t *testing.T) {
	const healed = "cached state gave non-finite logits"
	for _, f := range []modeltest.Fixture{modeltest.Qwen3MoE, modeltest.Qwen35MoE, modeltest.FlashNext, modeltest.Ripple} {
		s, ask := fixture(t, f), request(text(1, 250), 3)
		t.Run(string(f)+" saved and shared", func(t *testing.T) {
			var r *rig
			dir := t.TempDir()
			r = newRig(t, s, setup{dir: dir, chunk: 64, run: spoilOnce(func() { r.post(func() { r.beginSave(make(chan struct{})) }) })})
			r.askAll(request(text(2, 5), 20), ask, request(edit(ask.Prompt, 200), 3))
			expect(t, "noticed", r.log.count(healed) > 0, true)
			r.close()
			r = newRig(t, s, setup{dir: dir})
			expect(t, "cached after a restart", r.askAll(ask)[0].Cached, 0)
			expect(t, "noticed after a restart", r.log.count(healed), 0)
		})
		t.Run(string(f)+" left by a cancelled request", func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			dir := t.TempDir()
			r := newRig(t, s, setup{dir: dir, chunk: 64, run: spoilOnce(cancel)})
			_, err := must(r.Submit(ctx, ask)).Result()
			expect(t, "error", err, context.Canceled)
			r.close()
			r = newRig(t, s, setup{dir: dir})
			for _, cached := range []int{0, 0, 249} {
				expect(t, "cached", r.askAll(ask)[0].Cached, cached)
				expect(t, "noticed", r.log.count(healed), 1)
			}
		})
	}
}

func TestAReaderThatStopsHoldsUpNobody(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{parallel: 1, noAudit: true})
	ask := request(text(1, 10), 3000)
	unread := must(r.Submit(t.Context(), ask))
	r.ask(text(2, 10))
	a := collect(ask, unread)
	expect(t, "tokens", len(a.tokens), 3000)
	expect(t, "error", errors.Join(a.err, r.subject.judge(a)), nil)
}

func TestSaveKeepsWhatRunningRequestsHaveComputed(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		// The second request's prompt is still being read when the first gets its 30th token.
		var r *rig
		dir, asks, seen := t.TempDir(), []Request{request(text(1, 20), 500), request(text(2, 7000), 5)}, 0
		saved, crashed := make(chan struct{}), make(chan *rig, 1)
		asks[0].Stop = func(int32) bool {
			seen++
			if seen == 30 {
				r.post(func() { r.beginSave(saved) })
			}
			return false
		}
		r = newRig(t, s.withOracle().with(spoiled(1)), setup{dir: dir})
		go func() {
			<-saved
			crashed <- newRig(t, s, setup{dir: dir})
		}()
		answers := r.askAll(asks...)
		expect(t, "computed", r.Stats().ComputedTokens, 7020)
		expect(t, "rows repeated", r.Stats().Rows-r.Stats().DraftedTokens, 7020+499+4)
		next := <-crashed
		expect(t, "of the answer", next.ask(answers[0].history()).Restored, 49)
		expect(t, "of the prompt", next.ask(asks[1].Prompt).Restored > 1500, true)
	})
}

func TestSaveReturnsWhateverHappens(t *testing.T) {
	expect(t, "without a disk", newRig(t, fakeHybrid, setup{}).Save(t.Context()), nil)
	c := setup{dir: t.TempDir()}
	r := newRig(t, fakeHybrid, c)
	r.freeDisk.Store(0)
	r.ask(text(1, 300))
	expect(t, "on a full disk", r.Save(t.Context()), nil)
	expect(t, "files", len(cacheFiles(c.dir, ".page")), 0)

	r.freeDisk.Store(plenty)
	r.ask(text(1, 300))
	expect(t, "with room again", r.Save(t.Context()), nil)
	expect(t, "restored", newRig(t, fakeHybrid, c).ask(text(1, 300)).Restored, 299)

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	r.between(func() { expect(t, "during a long pass", r.Save(ctx), context.DeadlineExceeded) })
	r.close()
	expect(t, "after Close", r.Save(t.Context()), nil)
}

func TestTheBudgetComesBackToAnEmptyCache(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{})
	r.ask(text(1, 100))
	r.room.Store(0)
	r.await(func(s Stats) bool { return s.StateResident == 0 })
	r.room.Store(plenty)
	r.await(func(s Stats) bool { return s.StateBudget == r.opts.Memory.State })
}

func TestANeighbourTakesHalfOfTheMemoryWhileTheDiskIsFull(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		r := newRig(t, s, setup{dir: t.TempDir(), context: 2000, pages: 200, slots: 20})
		r.freeDisk.Store(0)
		for i := range 10 {
			r.ask(text(i, 1500))
		}
		half := r.opts.Memory.State / 2
		expect(t, "full before", r.Stats().StateResident > half*3/2, true)
		r.room.Store(half)
		r.await(func(s Stats) bool { return s.StateResident <= half })
		expect(t, "the latest conversation stays", r.ask(text(9, 1500)).Computed < backend.PageTokens, true)
		var requests []Request
		for i := range 8 {
			requests = append(requests, request(text(20+i, 1000), 300))
		}
		r.askAll(requests...)
		expect(t, "within its half", r.program.(*fakeProgram).resident() <= half, true)
		r.room.Store(plenty)
		r.await(func(s Stats) bool { return s.StateBudget == r.opts.Memory.State })
	})
}
