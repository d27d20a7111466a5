package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
)

func TestAnyMixOnAFlakyCardEqualsCold(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		m := &mixer{t: t, context: 400}
		for seed := range max(mixes(2), 10) {
			m.subject = s.withOracle().with(spoiled(0.2)).onCard(&card{offload: seed%2 == 0, flakyOne: seed % 3 * 6})
			if err := m.play(seed); err != nil {
				t.Fatal(err)
			}
		}
		if min(m.seen.HostReads, m.seen.RestoredTokens, m.seen.AcceptedTokens) == 0 {
			t.Errorf("the mixes missed something: %+v", m.seen)
		}
	})
}

func TestBothMemoriesArePlanned(t *testing.T) {
	const fixed = 1500 + 2*fakeSlot + fakePage
	plan := func(c *card, memory int64) (MemoryPlan, error) {
		return PlanMemory(fakeHybrid.onCard(c).tested, nil, Wants{Memory: memory, Context: 1000})
	}
	m := must(plan(&card{budget: fixed + 4*fakePage}, 1<<20))
	expect(t, "context", m.Limits.Context, 256)
	expect(t, "pages", m.Limits.Pages, 9)
	expect(t, "the host's state", m.State, 0)
	expect(t, "the host's sum", m.Reserve+m.HostCache, m.Budget)
	expect(t, "least", m.Least(), m.Reserve)

	m = must(plan(&card{budget: 1 << 20, offload: true}, 250+(2*fakeSlot+3*fakePage)/4))
	expect(t, "context, cut by the host", m.Limits.Context, 128)
	m = must(plan(&card{budget: 1 << 20, offload: true}, 1<<30))
	expect(t, "pages that fill the card", int64(m.Limits.Pages), m.DeviceState/(fakePage*3/4))
	expect(t, "the host's sum", 250+m.Reserve+m.State+m.HostCache, m.Budget)
	for _, part := range []string{"card:0: 1.0 MiB = 750 B weights", "host: 1.0 GiB = 250 B weights", " cache (", "; a quarter of the layers"} {
		if !strings.Contains(m.String(), part) {
			t.Errorf("%q lacks %q", m, part)
		}
	}

	_, err := plan(&card{budget: fixed}, 1<<20)
	if text := fmt.Sprint(err); !strings.Contains(text, "on card:0") || !strings.Contains(text, "raise --device-memory") {
		t.Errorf("got %v", err)
	}
}

// tight is room on a card for one conversation of 500 tokens.
func tight(dir string, hostCache int) setup {
	return setup{dir: dir, context: 600, pages: 1, slots: 1, hostCache: hostCache}
}

func TestEvictedStateGoesToTheHostAndThenToDisk(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		const hostCache = 30
		dir := t.TempDir()
		r := newRig(t, s.onCard(&card{}), tight(dir, hostCache))
		r.between(func() { r.maintenance.flushing = true }) // no idle writes
		r.ask(text(0, 500))
		r.ask(text(1, 500))
		expect(t, "cached", r.ask(text(0, 500)).Cached, 499)
		expect(t, "from the host", r.Stats().HostReads > 0, true)
		expect(t, "on disk while the host has room", r.Stats().Disk.BytesWritten, 0)

		for i := 2; i < 10; i++ {
			r.ask(text(i, 500))
			expect(t, "within the host's budget", r.Stats().HostBytes <= hostCache*fakePage, true)
		}
		expect(t, "read from disk so far", r.Stats().Disk.BytesRead, 0)
		expect(t, "cached", r.ask(text(1, 500)).Cached, 499)
		expect(t, "from disk", r.Stats().Disk.BytesRead > 0, true)

		expect(t, "saved", r.Save(t.Context()), nil)
		afterCrash := newRig(t, s, setup{dir: dir})
		for i := range 10 {
			expect(t, "cached after a crash", afterCrash.ask(text(i, 500)).Cached, 499)
		}
	})
}

func TestTheHostCacheGivesWay(t *testing.T) {
	for name, squeeze := range map[string]func(*rig){
		"to a neighbour":   func(r *rig) { r.room.Store(0) },
		"to another model": func(r *rig) { r.SetStateBudget(0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, fakeHybrid.onCard(&card{}), tight(t.TempDir(), 100))
			for i := range 3 {
				r.ask(text(i, 500))
			}
			expect(t, "held", r.Stats().HostBytes > 0, true)
			squeeze(r)
			r.await(func(s Stats) bool { return s.HostBytes == 0 })
			expect(t, "cached", r.ask(text(0, 500)).Cached, 499)
		})
	}
}

func TestTheStateBudgetCanBeShared(t *testing.T) {
	r := newRig(t, fakeDense, setup{context: 600, pages: 100})
	for i := range 5 {
		r.ask(text(i, 500))
	}
	const sequence = 11 * fakePage
	r.SetStateBudget(0)
	r.await(func(s Stats) bool { return s.StateBudget == sequence && s.StateResident <= sequence })
	expect(t, "the latest stays", r.ask(text(4, 500)).Computed < backend.PageTokens, true)
	r.SetStateBudget(plenty)
	r.await(func(s Stats) bool { return s.StateBudget == 100*fakePage })
}

func TestAFullCardEvictsThenWaitsThenRefuses(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		c := &card{}
		r := newRig(t, s.onCard(c), setup{context: 2000, hostCache: 1000})
		leave := func(pages int64) { c.taken.Store(plenty - 1500 - pages*fakePage) }
		leave(24)
		var requests []Request
		for i := range 5 {
			requests = append(requests, request(text(i, 500), 300))
		}
		r.askAll(requests...)
		expect(t, "evicted", r.Stats().EvictedPages > 0, true)

		for _, a := range []answer{r.together(request(text(7, 1900), 1))[0], r.together(request(text(8, 10), 0))[0]} {
			if !errors.Is(a.err, backend.ErrNoMemory) || !strings.Contains(a.err.Error(), "card:0 has no memory") {
				t.Errorf("got %v", a.err)
			}
			expect(t, "right until then", r.subject.judge(a), nil)
		}
		leave(1000)
		r.ask(text(7, 1900))
	})
}

func expectFailed(t *testing.T, r *rig, cause error) {
	t.Helper()
	<-r.Failed().Done()
	_, err := r.Submit(t.Context(), request(text(9, 10), 1))
	for what, err := range map[string]error{"the cause": context.Cause(r.Failed()), "Submit": err, "Save": r.Save(t.Context())} {
		if !errors.Is(err, cause) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestALostCardFailsEverythingAndSavesNothing(t *testing.T) {
	for _, method := range []string{"Run", "Keep", "Reserve", "ReadState", "WriteState"} {
		t.Run(method, func(t *testing.T) {
			c, dir := &card{}, t.TempDir()
			earlier := newRig(t, fakeHybrid, setup{dir: dir})
			earlier.ask(text(1, 400))
			earlier.close()
			files := fmt.Sprint(cacheFiles(dir, ""))

			s := fakeHybrid.withOracle().onCard(c)
			r := newRig(t, s, setup{dir: dir, context: 600, pages: 1, slots: 1, hostCache: 100, parallel: 1})
			r.between(func() { r.maintenance.flushing = true }) // no idle writes
			c.losesAt.Store(method)
			answers := r.together(request(text(1, 400), 100), request(text(2, 400), 100), request(text(3, 400), 100))
			for _, a := range answers {
				expect(t, "right until then", s.judge(a), nil)
			}
			expect(t, "finish", answers[2].Finish, FinishError)
			expect(t, "error", answers[2].err, errCardLost)
			expectFailed(t, r, errCardLost)
			r.close()
			expect(t, "files", fmt.Sprint(cacheFiles(dir, "")), files)
			expect(t, "retries", r.log.count("retried"), 0)
		})
	}
}

func TestChangedWeightsReachNoAnswerAndNoCache(t *testing.T) {
	errChanged := errors.New("the file has changed")
	for _, s := range []subject{fakeHybrid, fakeDense, fakeHybrid.withOracle()} {
		for _, from := range []int{1, 2, 5, 9} { // in the prompt, at its end and in the answer
			var passes atomic.Int64
			changed := func() bool { return passes.Load() >= int64(from) }
			c := setup{dir: t.TempDir(), chunk: 64, idle: time.Nanosecond}
			c.check = func() error {
				if changed() {
					return errChanged
				}
				return nil
			}
			c.run = func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
				passes.Add(1)
				if changed() {
					b.Runs[0].Tokens = edit(b.Runs[0].Tokens, 0)
				}
				return p.Run(b, out)
			}
			r := newRig(t, s, c)
			a := r.together(request(text(1, 300), 1000))[0]
			expect(t, "error", a.err, errChanged)
			expect(t, "right until then", s.judge(a), nil)
			expect(t, "in memory", r.longest() <= min(64*(from-1), len(a.history())), true)
			expectFailed(t, r, errChanged)
			r.close()
			newRig(t, s, setup{dir: c.dir}).ask(a.history(1))
		}
	}
}
