package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
)

// rewritten is an answered prompt as a template might spell it next: with 300 other tokens for the answer.
func rewritten(a answer) Forecast {
	tokens := slices.Concat(a.request.Prompt, edit(a.tokens, 0)[:1], text(9, 299))
	return Forecast{Tokens: tokens, Own: len(a.request.Prompt), CacheSalt: a.request.CacheSalt}
}

func (r *rig) anticipate(f Forecast) {
	r.t.Helper()
	if !r.Anticipate(func() Forecast { return f }) {
		r.t.Fatal("the forecast was refused")
	}
}

func (r *rig) awaitForecasts() Stats {
	r.await(func(s Stats) bool { return s.Anticipating == 0 })
	return r.Stats()
}

// duringPause has f called, from the loop, in the second pass for a forecast.
func duringPause(r **rig, f func() error) func(backend.Program, *backend.Batch, *backend.Outputs) error {
	passes := 0
	return func(p backend.Program, batch *backend.Batch, outputs *backend.Outputs) error {
		err := p.Run(batch, outputs)
		if (*r).pause.sequence != nil {
			passes++
			if passes == 2 {
				return f()
			}
		}
		return err
	}
}

func TestAForecastSavesTheNextTurnItsHistory(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		r, first := newRig(t, s, setup{}), request(text(1, 100), 8)
		first.CacheSalt = "salt"
		a := r.askAll(first)[0]
		f, before := rewritten(a), r.Stats()
		r.anticipate(f)
		r.anticipate(Forecast{Tokens: a.history(), Own: 100, CacheSalt: "salt"}) // which is all there
		r.anticipate(Forecast{Tokens: []int32{1, fakeVocab, 1}})
		r.Anticipate(func() Forecast { panic("planted") })
		after := r.awaitForecasts()
		if after.AnticipatedTokens != 299 && after.AnticipatedTokens != 300 { // a hybrid resumes one token earlier
			t.Errorf("%d tokens were anticipated", after.AnticipatedTokens)
		}
		figures := func(s Stats) [7]int64 {
			return [...]int64{s.Requests, s.ComputedTokens, s.CachedTokens, s.MissesDiverged, s.Passes, s.Rows, int64(s.PassTime)}
		}
		expect(t, "figures of requests", figures(after), figures(before))

		next := request(slices.Concat(f.Tokens, text(2, 30)), 8)
		expect(t, "cached for another salt", r.askAll(next)[0].Cached, 0)
		next.CacheSalt = "salt"
		a = r.askAll(next)[0]
		expect(t, "computed", a.Computed, 31)
		expect(t, "miss", a.Miss, Miss{})
	})
}

func TestAForecastYieldsWithinAPass(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		for _, related := range []bool{false, true} {
			var r *rig
			var atFirstToken atomic.Int64
			streams, comer := make(chan *Stream, 1), request(text(2, 70), 8)
			r = newRig(t, s, setup{chunk: 10, run: duringPause(&r, func() error {
				streams <- must(r.Submit(context.Background(), comer))
				return nil
			})})
			f := rewritten(r.ask(text(1, 100)))
			if related { // but not as it was forecast
				comer.Prompt = edit(f.Tokens, 150)
			}
			comer.Stop = func(int32) bool { atFirstToken.Store(r.stats.AnticipatedTokens); return true }
			r.anticipate(f)
			a := collect(comer, <-streams)
			if err := errors.Join(a.err, s.judge(a)); err != nil {
				t.Fatal(err)
			}
			expect(t, "anticipated before the request's token", atFirstToken.Load(), 20)
			if stats := r.awaitForecasts(); related {
				expect(t, "anticipated in all", stats.AnticipatedTokens, 20)
				expect(t, "found what was anticipated", a.Cached >= 119, true)
			} else {
				expect(t, "nothing was computed twice", stats.AnticipatedTokens <= 300, true)
				expect(t, "computed", r.ask(f.Tokens).Computed, 1)
			}
		}
	})
}

func TestAFailedForecastLeavesNothing(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		var r *rig
		r = newRig(t, s, setup{chunk: 10, run: duringPause(&r, func() error { return errors.New("planted") })})
		f := rewritten(r.ask(text(1, 100)))
		r.anticipate(f)
		expect(t, "failed requests", r.awaitForecasts().Failed, 0)
		expect(t, "cached past the prompt", r.ask(f.Tokens).Cached > 100, false)
	})
}

func TestClosingEndsAForecast(t *testing.T) {
	var r *rig
	r = newRig(t, fakeHybrid, setup{chunk: 10, dir: t.TempDir(), run: duringPause(&r, func() error {
		r.post(func() { r.closing = true })
		return nil
	})})
	r.anticipate(rewritten(r.ask(text(1, 100))))
	<-r.stopped
	r.close()
	expect(t, "anticipated", r.awaitForecasts().AnticipatedTokens, 20)
	expect(t, "taken when closed", r.Anticipate(nil), false)
}

func TestNothingIsAnticipatedBesideARequest(t *testing.T) {
	r, other := newRig(t, fakeDense, setup{parallel: 1}), newRig(t, fakeDense, setup{})
	f, entered, release := rewritten(other.ask(text(1, 100))), make(chan struct{}), make(chan struct{})
	held := request(text(2, 10), 1)
	held.Stop = func(int32) bool { close(entered); <-release; return true }
	stream := must(r.Submit(context.Background(), held))
	<-entered
	expect(t, "taken under full load", r.Anticipate(nil), false)

	other.anticipate(f)
	time.Sleep(3 * pauseDelay)
	expect(t, "anticipated beside another model's request", other.Stats().AnticipatedTokens, 0)
	done := Occupy()
	close(release)
	must(stream.Result())
	time.Sleep(2 * pauseDelay)
	expect(t, "anticipated beside other work", other.Stats().AnticipatedTokens, 0)
	done()
	expect(t, "anticipated afterwards", other.awaitForecasts().AnticipatedTokens, 299)
}

func TestAForecastEvictsOnlyWhatIsWorthLess(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		r := newRig(t, s, setup{context: 512, pages: 12, slots: 4})
		bystander, own := r.ask(text(2, 440)), text(1, 100)
		f := rewritten(r.ask(own))
		f.Tokens = append(f.Tokens, text(3, 100)...)
		r.anticipate(f)
		expect(t, "anticipated", r.awaitForecasts().AnticipatedTokens, 0)
		expect(t, "the bystander's turn", r.ask(bystander.history(1)).Computed, 2)

		for range 100 { // the bystander's state ages
			r.ask(own)
		}
		r.anticipate(f)
		r.awaitForecasts()
		expect(t, "computed", r.ask(f.Tokens).Computed, 1)
	})
}

func TestForecastsAreBounded(t *testing.T) {
	r := newRig(t, fakeDense, setup{context: 512, parallel: 3})
	r.between(func() {
		for _, c := range [][2]int{{10, 3}, {400, 2}} {
			for i := range 5 {
				r.pause.pending.Add(1)
				r.addForecast(&Forecast{Tokens: text(i, c[0])})
			}
			expect(t, "forecasts", len(r.pause.forecasts), c[1])
		}
	})
}
