package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

// slowGrammar is a noStutter whose masks take time, or wait for a gate.
type slowGrammar struct {
	noStutter
	delay time.Duration
	gate  func()
}

func (g *slowGrammar) Mask() []uint64 {
	time.Sleep(g.delay)
	if g.gate != nil {
		g.gate()
	}
	return g.noStutter.Mask()
}

// stuckAt returns a grammar whose mask number n says that it has begun, and ends only once it is freed.
func stuckAt(n int) (g *slowGrammar, stuck, free chan struct{}) {
	stuck, free = make(chan struct{}), make(chan struct{})
	return &slowGrammar{gate: func() {
		n--
		if n == -1 {
			close(stuck)
			<-free
		}
	}}, stuck, free
}

func constrained(prompt []int32, maxTokens int, c Constraint) Request {
	r := request(prompt, maxTokens)
	r.Constraint = c
	return r
}

func TestOnlyItsOwnSequenceWaitsForAMask(t *testing.T) {
	for _, s := range []subject{fakeHybrid, fakeDense.with(ngram), fakeHybrid.withOracle()} {
		for _, n := range []int{0, 1, 2, 5} {
			r := newRig(t, s, setup{dir: t.TempDir()})
			g, stuck, free := stuckAt(n)
			slow := constrained(text(1, 62), 30, g)
			stream := must(r.Submit(t.Context(), slow))
			<-stuck
			r.askAll(request(text(2, 20), 100), request(slow.Prompt, 5))
			if n == 2 { // which drops the row that waits
				expect(t, "saved", r.Save(t.Context()), nil)
			}
			close(free)
			a := collect(slow, stream)
			expect(t, "error", errors.Join(a.err, s.judge(a)), nil)
			expect(t, "tokens", len(a.tokens), 30)
		}
	}
}

func TestACheapGrammarDoesNotQueueBehindACostlyOne(t *testing.T) {
	for n := range 2 { // before and after it is known to be costly
		r := newRig(t, fakeHybrid, setup{})
		r.between(func() { r.masker.cheap, r.masker.costly = make(chan struct{}, 1), make(chan struct{}, 1) })
		g, stuck, free := stuckAt(n)
		g.delay = costlyMask
		stream := must(r.Submit(t.Context(), constrained(text(1, 20), 2, g)))
		<-stuck
		r.askAll(constrained(text(2, 20), 3, new(noStutter)))
		close(free)
		expect(t, "generated", must(stream.Result()).Generated, 2)
	}
}

func TestMasksTakeABoundedShareOfTheCPU(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{})
	r.between(func() { r.masker.cheap, r.masker.costly = make(chan struct{}, 1), make(chan struct{}, 1) })
	var underWay, excess atomic.Int64
	var requests []Request
	for i := range 8 {
		requests = append(requests, constrained(text(i, 20), 5, &slowGrammar{gate: func() {
			if underWay.Add(1) > 2 {
				excess.Add(1)
			}
			time.Sleep(time.Millisecond)
			underWay.Add(-1)
		}}))
	}
	r.askAll(requests...)
	expect(t, "masks beyond the two lanes", excess.Load(), 0)
}

func TestARequestEndsOnlyAfterItsMask(t *testing.T) {
	r := newRig(t, fakeHybrid, setup{})
	g, stuck, free := stuckAt(3)
	ctx, cancel := context.WithCancel(t.Context())
	stream := must(r.Submit(ctx, constrained(text(1, 20), 30, g)))
	<-stuck
	cancel()
	r.await(func(s Stats) bool { return s.Cancelled == 1 })
	r.ask(text(2, 20))
	select {
	case <-stream.done:
		t.Error("it ended while its constraint was in use")
	default:
	}
	close(free)
	_, err := stream.Result()
	expect(t, "error", err, context.Canceled)
}

func TestDraftsUnderASlowGrammarDoNotDependOnTheClock(t *testing.T) {
	var accepted [2]int
	for i, delay := range []time.Duration{0, time.Millisecond} {
		r := newRig(t, fakeHybrid.withOracle(), setup{})
		accepted[i] = r.askAll(constrained(text(1, 20), 40, &slowGrammar{delay: delay}))[0].Accepted
	}
	expect(t, "accepted", accepted[0] > 0 && accepted[1] == accepted[0], true)
}

// BenchmarkBystander reports how much longer a plain answer takes beside a request whose every mask keeps
// a core busy.
func BenchmarkBystander(b *testing.B) {
	for _, cost := range []time.Duration{time.Millisecond, 100 * time.Millisecond} {
		b.Run(cost.String(), func(b *testing.B) {
			r := newRig(b, fixture(b, modeltest.Qwen35).with(auto), setup{noAudit: true})
			answer := func() time.Duration {
				return must(must(r.Submit(b.Context(), request(text(1, 20), 1000))).Result()).GenerateTime
			}
			burn := func() {
				for began := time.Now(); time.Since(began) < cost; {
					continue
				}
			}
			var alone, beside time.Duration
			for b.Loop() {
				alone += answer()
				ctx, cancel := context.WithCancel(b.Context())
				stream := must(r.Submit(ctx, constrained(text(2, 20), 0, &slowGrammar{gate: burn})))
				beside += answer()
				cancel()
				_, _ = stream.Result()
			}
			b.ReportMetric(beside.Seconds()/alone.Seconds(), "x")
		})
	}
}
