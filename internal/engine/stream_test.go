package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/base/quota"
	"github.com/idem-llm/idem/internal/text/sample"
)

func TestUnreadTokensAreChargedToTheRequest(t *testing.T) {
	r, accounts := newRig(t, fakeHybrid, setup{noAudit: true}), quota.New(100<<10)
	ctx := quota.With(t.Context(), accounts.Open())
	ask := request(text(1, 10), 2000)
	ask.TopLogprobs = 20
	stream := must(r.Submit(ctx, ask))
	result, err := stream.Result()
	if _, ok := errors.AsType[*quota.TooLargeError](err); !ok || result.Generated*168 > 128<<10 {
		t.Errorf("%d tokens lay unread, and the error is %v", result.Generated, err)
	}
	expect(t, "right until then", r.subject.judge(collect(ask, stream)), nil)
	held, _ := accounts.Usage()
	expect(t, "held once they are read", held, 0)

	// A reader that keeps up takes nothing, however long the answer.
	s := newStream(quota.New(0).Open(), 1)
	for id := range int32(1000) {
		must(s.reserve())[0] = sample.Logprob{Token: id}
		s.emit(id, 1)
		token, _ := s.Next()
		expect(t, "read", token.ID == id && token.Top[0].Token == id, true)
	}
}

func TestWaitingChoicesShareTheirPrompt(t *testing.T) {
	r := newRig(t, fakeDense, setup{context: 100000, noAudit: true})
	ask := request(text(1, 50000), 1)
	ask.Sampling.RepetitionPenalty = 1.1
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.between(func() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range 64 {
			must(r.Submit(ctx, ask))
		}
		runtime.ReadMemStats(&after)
		cancel()
		if bytes := after.TotalAlloc - before.TotalAlloc; bytes > 64*4<<10 {
			t.Errorf("64 waiting choices took %d bytes", bytes)
		}
	})
}

func TestWarmingCachesThePromptAndDrawsNothing(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		r, warm := newRig(t, s.withOracle(), setup{}), constrained(text(1, 300), 0, &panicky{inMask: true})
		warm.WarmOnly = true
		a := r.askAll(warm)[0]
		expect(t, "finish", a.Finish, FinishLength)
		expect(t, "tokens", len(a.tokens)+a.Generated, 0)
		expect(t, "computed", a.Computed, 300)
		expect(t, "cached for a longer prompt", r.ask(slices.Concat(warm.Prompt, text(2, 5))).Cached, 300)
		expect(t, "cached for a repeat", r.ask(warm.Prompt).Cached, 299)
	})
}

func TestLengthWinsOverAFullContext(t *testing.T) {
	expect(t, "finish", newRig(t, fakeDense, setup{context: 20}).askAll(request(text(1, 10), 10))[0].Finish, FinishLength)
}

func TestASequenceThatOthersLeaveNoMemoryCountsAsRejected(t *testing.T) {
	r, accounts := newRig(t, fakeHybrid, setup{noAudit: true}), quota.New(1<<20)
	expect(t, "another request", accounts.Open().TryTake(accounts.Limit()), nil)
	ask := request(text(1, 10), 2000)
	ask.TopLogprobs = 20
	_, err := must(r.Submit(quota.With(t.Context(), accounts.Open()), ask)).Result()
	if stats := r.Stats(); !errors.Is(err, quota.ErrBusy) || stats.Rejected != 1 || stats.Failed != 0 {
		t.Errorf("got %v and %+v", err, stats)
	}
}
