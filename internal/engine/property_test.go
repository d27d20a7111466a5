package engine

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/sample"
)

var seeds = flag.Int("seeds", 40, "random mixes for each fake model; the real ones get a tenth")

// mixes returns a share of -seeds, and under -short a quarter of that.
func mixes(divisor int) int {
	if testing.Short() {
		divisor *= 4
	}
	return max(*seeds/divisor, 1)
}

// mixer plays one seeded mix of prompts, images, edits, cancels, evictions, chunk sizes, faults and restarts.
type mixer struct {
	*rand.Rand
	t         *testing.T
	subject   subject
	run       func(backend.Program, *backend.Batch, *backend.Outputs) error
	context   int
	brief     bool // few and short requests, for a slow backend
	histories [][]int32
	seen      Stats
}

func pick[T any](m *mixer, options ...T) T { return options[m.IntN(len(options))] }

func (m *mixer) most(n int) int {
	if m.brief {
		return n / 2
	}
	return n
}

// tokens draws from few values, so that prompts often start alike and part inside a page.
func (m *mixer) tokens(most int) []int32 {
	tokens := make([]int32, 1+m.IntN(most))
	for i := range tokens {
		tokens[i] = m.Int32N(3)
	}
	if m.subject.plan == nil { // a fake has no embeddings for an image to replace
		return tokens
	}
	for range m.IntN(3) {
		copy(tokens[m.IntN(len(tokens)):], imageTokens(pick(m, 1, 6, 20, 70)))
	}
	return tokens
}

func (m *mixer) prompt() []int32 {
	if len(m.histories) == 0 || m.IntN(8) == 0 {
		return m.tokens(m.context / 2)
	}
	old := pick(m, m.histories[max(0, len(m.histories)-10):]...)
	switch m.IntN(6) {
	case 0:
		return old
	case 1:
		return edit(old, m.IntN(len(old)))
	case 2:
		return old[:1+m.IntN(len(old))]
	case 3:
		return slices.Concat(old[:m.IntN(len(old))/backend.PageTokens*backend.PageTokens], m.tokens(2))
	default:
		return slices.Concat(old, m.tokens(100))
	}
}

func (m *mixer) request() (context.Context, Request) {
	prompt := m.prompt()
	prompt = prompt[:min(len(prompt), m.context-1)]
	m.histories = append(m.histories, prompt)
	r := Request{
		Prompt: prompt, MaxTokens: pick(m, 1, 2, 9, 70, 140), Seed: m.Uint64N(2), Choice: m.IntN(2), Digest: true,
		Sampling:  pick(m, sample.Settings{}, sample.Settings{Temperature: 1, TopP: 0.9, RepetitionPenalty: 1.2, FrequencyPenalty: 0.1}),
		NoCache:   m.IntN(12) == 0,
		CacheSalt: pick(m, "", "", "", "", "", "other"),
	}
	if m.subject.plan != nil {
		r.Images = m.subject.imagesIn(prompt, func() int { return pick(m, 0, 0, 0, 0, 1) })
	}
	if m.brief {
		r.MaxTokens = min(r.MaxTokens, 6)
	}
	for range m.IntN(4) {
		r.Hints = append(r.Hints, Hint{Position: len(prompt) + 1 - m.IntN(pick(m, 10, len(prompt)+2)), Strong: m.IntN(2) == 0})
	}
	if m.subject.drafting != nil {
		// A grammar or a bias keeps answers to few tokens, so that guesses are often right.
		if m.IntN(3) == 0 {
			r.Constraint = &slowGrammar{delay: pick(m, 0, 0, 20*time.Microsecond)}
		}
		r.Sampling.Bias = pick(m, nil, map[int32]float32{0: 12, 1: 10, 2: 8})
		r.Sampling.Temperature *= pick(m, 1, 0.3)
		r.StopTokens = pick(m, nil, nil, []int32{2})
	}
	ctx, cancel := context.WithCancel(m.t.Context())
	m.t.Cleanup(cancel)
	switch left := m.IntN(20); m.IntN(10) {
	case 0:
		time.AfterFunc(time.Duration(m.IntN(500))*time.Microsecond, cancel)
	case 1:
		r.Stop = func(int32) bool {
			left--
			if left < 0 {
				cancel()
			}
			return false
		}
	}
	return ctx, r
}

// session runs one engine from its start to its stop, which may come while requests run.
func (m *mixer) session(dir string, g *gremlin) error {
	pages, haunted := pagesFor(m.context), g.tricks > 0
	c := setup{
		context: m.context, chunk: pick(m, 1, 7, 63, 64, 65, 256, 256), parallel: pick(m, 1, 3, 8),
		pages: pick(m, 1, pages+4, 2*pages, 20*pages), slots: pick(m, 1, 4, 8, 50),
		dir: pick(m, "", dir, dir, dir), diskCap: pick[int64](m, plenty, plenty, 20000), idle: pick(m, time.Hour, time.Nanosecond), run: m.run,
		hostCache: pick(m, 0, 3, 2*pages, 100*pages),
	}
	if m.brief {
		c.chunk = max(c.chunk, 63)
	}
	r := g.haunt(m.t, m.subject, c)
	defer r.close()
	for rounds := 1 + m.IntN(m.most(4)); rounds > 0; rounds-- {
		r.room.Store(pick[int64](m, plenty, plenty, plenty, 0))
		var requests []Request
		var streams []*Stream
		for range 1 + m.IntN(m.most(6)) {
			ctx, request := m.request()
			if haunted && m.subject.plan == nil { // a fake is so quick that short answers seldom overlap
				request.MaxTokens += 60
			}
			requests, streams = append(requests, request), append(streams, must(r.Submit(ctx, request)))
		}
		if rounds == 1 && m.IntN(3) == 0 {
			time.Sleep(time.Duration(m.IntN(2000)) * time.Microsecond)
			r.close()
		}
		for i, stream := range streams {
			a := collect(requests[i], stream)
			if err := m.judge(a); err != nil {
				return err
			}
			m.histories = append(m.histories, a.history())
			if err := m.resume(r, a); err != nil {
				return err
			}
		}
		m.pause(r)
	}
	s := r.Stats()
	m.seen.AnticipatedTokens += s.AnticipatedTokens
	m.seen.CachedTokens += s.CachedTokens
	m.seen.RestoredTokens += s.RestoredTokens
	m.seen.EvictedPages += s.EvictedPages
	m.seen.Preemptions += s.Preemptions
	m.seen.HostReads += s.HostReads
	m.seen.Cancelled += s.Cancelled
	m.seen.DraftedTokens += s.DraftedTokens
	m.seen.AcceptedTokens += s.AcceptedTokens
	if n := r.log.count("failed") - r.log.count(errGremlin.Error()); n > 0 {
		return fmt.Errorf("%d passes failed and were made up for", n)
	}
	return nil
}

// pause leaves the engine a few passes for a forecast, which later prompts are likely to meet.
func (m *mixer) pause(r *rig) {
	f, passes := Forecast{Tokens: m.prompt(), Own: m.IntN(m.context)}, m.IntN(m.most(6))
	if passes == 0 || !r.Anticipate(func() Forecast { return f }) {
		return
	}
	m.histories = append(m.histories, f.Tokens)
	r.pause.making.Wait()
	for range passes {
		r.between(func() { r.pause.idleSince = time.Time{} })
	}
}

// judge accepts a request that a gremlin or a full device ended, if it was right until then.
func (m *mixer) judge(a answer) error {
	if a.Finish == FinishError && !errors.Is(a.err, errGremlin) && !errors.Is(a.err, errCardFull) {
		return a.err
	}
	return m.subject.judge(a)
}

// resume reads back the state that an interrupted request left, which later prompts would seldom meet.
func (m *mixer) resume(r *rig, a answer) error {
	next := request(a.history(1), 1)
	next.CacheSalt, next.Images = a.request.CacheSalt, a.request.Images
	if a.err == nil || len(next.Prompt) >= m.context {
		return nil
	}
	stream, err := r.Submit(m.t.Context(), next)
	if errors.Is(err, ErrClosed) {
		return nil
	}
	return m.judge(collect(next, must(stream, err)))
}

func (m *mixer) play(seed int) error {
	m.Rand, m.histories = rand.New(rand.NewPCG(uint64(seed), 1)), nil
	dir := m.t.TempDir()
	for i := range 3 {
		g := &gremlin{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(2+i))), tricks: (seed + i) % 3 * 50}
		if err := m.session(dir, g); err != nil {
			return fmt.Errorf("seed %d: %w", seed, err)
		}
		if m.t.Failed() {
			return fmt.Errorf("seed %d: an audit failed", seed)
		}
	}
	return nil
}

func (m *mixer) playAll(seeds int) error {
	for seed := range seeds {
		if err := m.play(seed); err != nil {
			return err
		}
	}
	return nil
}

func TestAnyMixEqualsCold(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		m := &mixer{t: t, subject: s, context: 1500}
		if err := m.playAll(mixes(4)); err != nil {
			t.Fatal(err)
		}
		m.context = 400
		if err := m.playAll(mixes(1)); err != nil {
			t.Fatal(err)
		}
		// Preemptions are rare, so a few mixes may need more.
		for seed := mixes(1); m.seen.Preemptions == 0 && seed < 200; seed++ {
			if err := m.play(seed); err != nil {
				t.Fatal(err)
			}
		}
		if min(m.seen.CachedTokens, m.seen.RestoredTokens, m.seen.EvictedPages, m.seen.Cancelled, m.seen.Preemptions, m.seen.AnticipatedTokens) == 0 {
			t.Errorf("the mixes missed something: %+v", m.seen)
		}
	})
	for _, f := range []modeltest.Fixture{modeltest.Qwen35, modeltest.Qwen3} {
		t.Run(string(f), func(t *testing.T) {
			m := &mixer{t: t, subject: fixture(t, f), context: 400}
			if err := m.playAll(mixes(10)); err != nil {
				t.Fatal(err)
			}
			if m.seen.CachedTokens == 0 {
				t.Error("nothing hit the cache")
			}
		})
	}
}

// TestPlantedFaultsAreCaught shows that the mixes can fail.
func TestPlantedFaultsAreCaught(t *testing.T) {
	faults := map[string]func(backend.Program, *backend.Batch){
		"truncated recurrent plane": func(p backend.Program, b *backend.Batch) {
			for _, c := range b.SlotCopies {
				from := must(backend.StateBytes(p, slotRef(c.From)))
				alter(p, slotRef(c.To), func(to []byte) { clear(to[copy(to, from[:len(from)*3/4]):]) })
			}
			b.SlotCopies = nil
		},
		"token applied twice": func(_ backend.Program, b *backend.Batch) {
			for _, run := range b.Runs {
				if n := len(run.Snapshots); n > 0 && run.Snapshots[n-1].After < len(run.Tokens) {
					run.Snapshots[n-1].After++
				}
			}
		},
		"stale page": func(_ backend.Program, b *backend.Batch) { b.PageCopies = nil },
	}
	for _, s := range []subject{fakeHybrid, fixture(t, modeltest.Qwen35)} {
		for name, plant := range faults {
			t.Run(s.name+"/"+name, func(t *testing.T) {
				m := &mixer{t: t, subject: s, context: 400, run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
					plant(p, b)
					return p.Run(b, out)
				}}
				if err := m.playAll(40); !errors.Is(err, errDiffers) {
					t.Errorf("got %v, want a difference", err)
				}
			})
		}
	}
}
