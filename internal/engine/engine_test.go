package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/sample"
)

func TestFinishes(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{context: 128})
	full := r.askAll(request(text(1, 100), 0))[0]
	expect(t, "finish", full.Finish, FinishContext)
	expect(t, "generated", full.Generated, 28)

	byLength, byToken, byHook := request(text(1, 100), 28), request(text(1, 100), 0), request(text(1, 100), 0)
	byToken.StopTokens = []int32{full.tokens[5]}
	seen := 0
	byHook.Stop = func(int32) bool { seen++; return seen == 3 }
	answers := r.askAll(byLength, byToken, byHook)
	for i, want := range []Finish{FinishLength, FinishStopToken, FinishStopHook} {
		expect(t, "finish", answers[i].Finish, want)
		expect(t, "tokens", len(answers[i].tokens), []int{28, slices.Index(full.tokens, full.tokens[5]) + 1, 3}[i])
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	r := newRig(t, fakeDense, setup{context: 128})
	_, err := r.Submit(t.Context(), request(text(1, 128), 1))
	if tooLong, ok := errors.AsType[*ContextError](err); !ok || *tooLong != (ContextError{128, 128}) {
		t.Errorf("got %v", err)
	}
	one := []int32{1}
	for cause, bad := range map[string]Request{
		"empty":      {},
		"token 97":   {Prompt: []int32{97}},
		"token -1":   {Prompt: []int32{-1}},
		"max_tokens": {Prompt: one, MaxTokens: -1},
		"logprobs":   {Prompt: one, TopLogprobs: 21},
		"top_p":      {Prompt: one, Sampling: sample.Settings{TopP: 2}},
	} {
		if _, err := r.Submit(t.Context(), bad); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", cause, err)
		}
	}
}

func TestTheQueueIsBoundedAndCloseEndsIt(t *testing.T) {
	r := newRig(t, fakeDense, setup{parallel: 1, queue: 2})
	var streams []*Stream
	r.between(func() {
		for i := range 3 {
			streams = append(streams, must(r.Submit(t.Context(), request(text(i, 10), 0))))
		}
		_, err := r.Submit(t.Context(), request(text(1, 10), 1))
		expect(t, "error", err, ErrBusy)
		expect(t, "waiting", r.Stats().Waiting, 3)
		r.post(func() { r.closing = true })
	})
	r.close()
	for _, s := range streams {
		_, err := s.Result()
		expect(t, "error", err, ErrClosed)
	}
	_, err := r.Submit(t.Context(), request(text(1, 10), 1))
	expect(t, "error", err, ErrClosed)
	expect(t, "rejected", r.Stats().Rejected, 1)
}

// cycle allows only the token after the last one.
type cycle struct{ next int32 }

func (c *cycle) Mask() []uint64 { return []uint64{1 << c.next} }

func (c *cycle) Accept(token int32) error {
	c.next = token + 1
	if token == 3 {
		return errors.New("refused")
	}
	return nil
}

func TestConstraintLogprobsAndSinkSeeEachToken(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{})
	var rows [][]float32
	ask := request(text(1, 10), 10)
	ask.Constraint, ask.Logprobs, ask.TopLogprobs = &cycle{}, true, 2
	ask.Logits = func(row []float32) error { rows = append(rows, slices.Clone(row)); return nil }
	stream := must(r.Submit(t.Context(), ask))
	result, err := stream.Result() // before any token is read, as by the slowest reader
	if err == nil || err.Error() != "refused" || result.Generated != 4 {
		t.Fatalf("got %+v, %v", result, err)
	}
	for i := range int32(4) {
		token, _ := stream.Next()
		expect(t, "token", token.ID, i)
		best := slices.Max(rows[i])
		expect(t, "best token", rows[i][token.Top[0].Token], best)
		if got, want := token.Top[0].Logprob-token.Logprob, best-rows[i][i]; !(math.Abs(float64(got-want)) <= 1e-5) {
			t.Errorf("log-probabilities differ by %v, logits by %v", got, want)
		}
	}
}

func TestAFaultyRequestFailsAlone(t *testing.T) {
	const marker = fakeVocab - 1
	faults := map[string]func(backend.Program, *backend.Run, []float32){
		"panic in a pass": func(backend.Program, *backend.Run, []float32) { panic("planted") },
		"non-finite logits": func(p backend.Program, run *backend.Run, row []float32) {
			row[5] = float32(math.NaN())
			for _, page := range run.Pages[5:] {
				alter(p, pageRef(page), func(b []byte) { clear(b) }) // what it has published is bad too
			}
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			eachFake(t, func(t *testing.T, s subject) {
				armed := true
				r := newRig(t, s, setup{chunk: 64, run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
					err, row := p.Run(b, out), 0
					for i, run := range b.Runs {
						if armed && run.Logits > 0 && run.Start > 800 && run.Tokens[len(run.Tokens)-1] == marker {
							fault(p, &b.Runs[i], out.Logits[row])
						}
						row += run.Logits
					}
					return err
				}})
				earlier := r.ask(text(1, 300))
				bad := request(append(earlier.history(text(2, 600)...), marker), 5, Hint{500, true})
				answers := r.together(request(text(3, 20), 100), bad, request(text(4, 70), 100))
				expect(t, "finish", answers[1].Finish, FinishError)
				for _, a := range []answer{answers[0], answers[2]} {
					expect(t, "batch mate", errors.Join(a.err, s.judge(a)), nil)
					expect(t, "batch mate's tokens", a.Generated, 100)
				}
				r.between(func() { armed = false })
				expect(t, "cached for a retry", r.askAll(bad)[0].Cached, 307)
			})
		})
	}
}

func TestPreemptionKeepsTheOutput(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		for _, dir := range []string{"", t.TempDir()} {
			r := newRig(t, s, setup{context: 640, pages: 12, slots: 5, dir: dir})
			requests := []Request{request(text(1, 30), 600), request(text(2, 30), 600), request(text(3, 30), 600)}
			requests[2].NoCache = true
			answers := r.askAll(requests...)
			expect(t, "preemptions of the oldest", answers[0].Preemptions, 0)
			expect(t, "the youngest was preempted", answers[2].Preemptions > 0, true)
			for _, a := range answers {
				expect(t, "counts", [3]int{a.Cached, a.Computed, a.Generated}, [3]int{0, 30, 600})
			}
		}
	})
}

func TestALongPromptHoldsUpNobody(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{})
	var passes []int64
	short := request(text(2, 50), 20)
	short.Stop = func(int32) bool { passes = append(passes, r.stats.Passes); return false }
	r.askAll(request(text(1, 8000), 1), short)
	expect(t, "pass of the first token", passes[0], 1)
	expect(t, "pass of the last token", passes[19], 20)
}

func TestAWaitingRequestCanBeCancelled(t *testing.T) {
	r := newRig(t, fakeDense, setup{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	result, err := must(r.Submit(ctx, request(text(1, 10), 1))).Result()
	expect(t, "error", err, context.Canceled)
	expect(t, "finish", result.Finish, FinishCancelled)
	expect(t, "passes", r.Stats().Passes, 0)
}

func TestMemoryPlan(t *testing.T) {
	const fixed = 1500 + 100 + 2*fakeSlot + fakePage
	plan := func(memory int64) (MemoryPlan, error) {
		return PlanMemory(fakeHybrid.backend, nil, Wants{Memory: memory, Reserve: 100, Context: 1000})
	}
	for memory, context := range map[int64]int{fixed + fakePage: 64, fixed + 16*fakePage - 1: 960, fixed + 16*fakePage: 1000, 0: 1000} {
		m := must(plan(memory))
		expect(t, "context", m.Limits.Context, context)
		expect(t, "says it was cut", strings.Contains(m.String(), "cut from 1000"), context < 1000)
		expect(t, "sum", m.State+m.Reserve+1500, m.Budget)
		expect(t, "has headroom", m.Headroom > 0, memory == 0)
	}
	if _, err := plan(fixed + fakePage - 1); err == nil || !strings.Contains(err.Error(), "raise --memory to 1MiB or more, or use a quantisation with at most 999 B") {
		t.Errorf("got %v", err)
	}
}

func TestExpertsThatDoNotFitStayInTheirFiles(t *testing.T) {
	s := fixture(t, modeltest.Qwen35MoE)
	wants := Wants{Memory: plenty, Context: 200}
	all := must(PlanMemory(s.backend, s.plan, wants))
	expect(t, "bound with room for all", all.Limits.Experts, 0)
	least := all.Budget - all.State - all.Reserve + all.sequenceBytes(all.Footprint.Host)

	wants.Memory = least - all.Footprint.Host.Experts/2
	some := must(PlanMemory(s.backend, s.plan, wants))
	held := some.Footprint.Host.Experts
	expect(t, "context", some.Limits.Context, 200)
	expect(t, "a part is held", held > all.Footprint.Host.Experts/5 && held < all.Footprint.Host.Experts/2, true)
	expect(t, "says so", strings.Contains(some.String(), "of experts are held at a time"), true)
	newRig(t, s, setup{context: 200, memory: wants.Memory}).ask(text(1, 100))
}

// instant stands in for a pass, leaving only the engine's own work.
func instant(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
	rows := 0
	for i := range b.Runs {
		rows += b.Runs[i].Logits
	}
	out.Logits = p.(*fakeProgram).rows[:rows]
	return nil
}

func TestATokenAllocatesNothing(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{noAudit: true, run: instant})
	const tokens = 6400
	seed := 0
	allocations := testing.AllocsPerRun(2, func() {
		seed++
		ask := request(text(seed, 10), tokens)
		ask.Sampling.TopK, ask.TopLogprobs = 20, 5
		must(must(r.Submit(t.Context(), ask)).Result())
	})
	// Each page of 64 tokens makes a node of the tree.
	if allocations > tokens/4 {
		t.Errorf("%v allocations for %d tokens", allocations, tokens)
	}
}

func BenchmarkStepAt100000Tokens(b *testing.B) {
	r := newRig(b, fakeHybrid, setup{context: 131072, noAudit: true, run: instant})
	var seconds, tokens float64
	for seed := 0; b.Loop(); seed++ {
		result := must(must(r.Submit(b.Context(), Request{Prompt: text(seed, 100000), MaxTokens: 10000})).Result())
		seconds, tokens = seconds+result.GenerateTime.Seconds(), tokens+float64(result.Generated)
	}
	b.ReportMetric(seconds/tokens*1e9, "ns/token")
}
