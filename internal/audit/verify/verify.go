// Package verify tests the promise. It puts a battery of conversations to a server with the cache off,
// puts the very same requests again under other conditions, the arms, and compares the answers.
package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/audit/client"
)

// Defaults of Options.
const (
	DefaultMaxTokens = 12
	// DefaultLongWords makes a prompt that is longer than the spacing of snapshots.
	DefaultLongWords = 900
)

// alternatives is how many of the likeliest tokens are compared at each place.
const alternatives = 5

// Options size the battery.
type Options struct {
	MaxTokens int          // of an answer
	LongWords int          // of the longest case, before it is cut to fit the context
	Full      bool         // gives slow arms every case
	Progress  func(Result) // if set, is called after each arm
}

// cacheUse is what an arm asks of the cache.
type cacheUse int

const (
	cacheAllowed cacheUse = iota // it starts empty, and hits are welcome
	cacheOff                     // a hit spoils the arm
	cacheNeeded                  // it starts empty, and the arm shows nothing without a hit
	cacheKept                    // it starts as the arm before left it, and hits are needed
	// cacheRestored is cacheKept across a restart. An answer is a hit only if it found more than it did
	// before, since the rest could have come from this arm's own requests.
	cacheRestored
)

// arm is one set of conditions. The first arm of a run is the reference.
type arm struct {
	name       string
	cache      cacheUse
	concurrent bool // runs all cases at once
	drafts     bool // shows nothing unless something is drafted
	slow       bool // runs only the briefest case
}

// exchange is a case's answers, or the reference arm's requests for it.
type exchange[T any] = [rounds]T

// session is the state of a run.
type session struct {
	opts     Options
	report   Report
	dialect  dialect
	cases    []testCase
	requests []exchange[client.Request]
	cold     []exchange[*client.Answer]
	previous []exchange[*client.Answer]
	salt     string // keeps an arm's cache apart from other arms' and from earlier runs'
}

// dialect is as much as the server accepts.
type dialect struct {
	form                 client.Form
	logprobs, extensions bool
}

func newSession(opts Options) *session {
	cases := battery(opts)
	return &session{opts: opts, cases: cases, report: Report{Cases: len(cases)}}
}

// Server judges a running server. It can vary only what a client can.
func Server(ctx context.Context, c *client.Client, opts Options) (*Report, error) {
	s := newSession(opts)
	s.report.Subject = cmp.Or(c.Model(), "the server")
	for _, a := range []arm{
		{name: "cold", cache: cacheOff},
		{name: "warm", cache: cacheNeeded},
		{name: "repeated", cache: cacheKept},
		{name: "concurrent", concurrent: true},
	} {
		if err := s.run(ctx, c, a); err != nil {
			return nil, err
		}
	}
	s.note("Chunk sizes, restarts, threads and instruction sets cannot be varied through a URL.")
	return &s.report, nil
}

func (s *session) run(ctx context.Context, c *client.Client, a arm) (err error) {
	if a.cache != cacheKept && a.cache != cacheRestored {
		s.salt = rand.Text()
	}
	began := time.Now()
	var answers []exchange[*client.Answer]
	if s.cold == nil {
		err = s.recordCold(ctx, c, a)
		answers = s.cold
	} else {
		answers, err = s.repeat(ctx, c, a)
	}
	if err != nil {
		return fmt.Errorf("arm %s: %w", a.name, err)
	}
	result := s.judge(a, answers)
	result.Seconds = time.Since(began).Seconds()
	s.report.Arms, s.previous = append(s.report.Arms, result), answers
	if s.opts.Progress != nil {
		s.opts.Progress(result)
	}
	return nil
}

func (s *session) ask(ctx context.Context, c *client.Client, a arm, r client.Request) (*client.Answer, error) {
	if r.Form == "" || s.dialect.form == client.FormRaw {
		r.Form = s.dialect.form
	}
	if s.dialect.logprobs {
		r.TopLogprobs = alternatives
	}
	if s.dialect.extensions {
		r.Extensions = client.Extensions{Digest: true, CachePrompt: new(a.cache != cacheOff), CacheSalt: s.salt}
		if a.cache == cacheOff {
			r.CacheSalt = rand.Text() // for servers that know salts, but have no switch
		}
	}
	return c.Complete(ctx, r)
}

// negotiate finds the richest dialect in which the server takes a conversation with a tool's result.
func (s *session) negotiate(ctx context.Context, c *client.Client, a arm) error {
	probe := s.cases[1].request(s.cases[1].second(&client.Answer{}), maxCuts)
	probe.Tools, probe.MaxTokens = s.cases[1].tools[:1], 1
	var first error
	for _, d := range []dialect{{logprobs: true, extensions: true}, {extensions: true}, {logprobs: true}, {}} {
		for _, d.form = range client.Forms() {
			s.dialect = d
			_, err := s.ask(ctx, c, a, probe)
			if err == nil && first != nil {
				s.note("Conversations were sent in the %s form, because at first %v", d.form, first)
			}
			if refusal, ok := errors.AsType[*client.Refusal](err); !ok || refusal.Status == http.StatusUnauthorized {
				return err
			}
			if client.Overflows(err) && probe.Tools != nil {
				probe.Tools = nil // a small context says nothing about the dialect
				_, err = s.ask(ctx, c, a, probe)
				if err == nil {
					return nil
				}
			}
			first = cmp.Or(first, err)
		}
	}
	return first
}

// recordCold fixes the requests of all arms, and the answers that they must get.
func (s *session) recordCold(ctx context.Context, c *client.Client, a arm) error {
	if err := s.negotiate(ctx, c, a); err != nil {
		return err
	}
	s.requests, s.cold = make([]exchange[client.Request], len(s.cases)), make([]exchange[*client.Answer], len(s.cases))
	shortened := 0
	for i := range s.cases {
		err := s.recordCase(ctx, c, a, i, 0)
		if client.Overflows(err) {
			shortened++
		}
		for cuts := 1; cuts <= plainCuts && client.Overflows(err); cuts++ {
			err = s.recordCase(ctx, c, a, i, cuts)
		}
		if err != nil {
			return fmt.Errorf("case %s: %w", s.cases[i].name, err)
		}
	}
	if shortened > 0 {
		s.note("%d of the cases had to be shortened to fit the context.", shortened)
	}
	s.report.Compared = []string{"text"}
	if s.anyCold(func(a *client.Answer) bool { return len(a.Tokens) > 0 }) {
		s.report.Compared = append(s.report.Compared, "log-probabilities")
	}
	if s.anyCold(func(a *client.Answer) bool { return a.Digest != "" }) {
		s.report.Compared = append(s.report.Compared, "digests of all logits")
	}
	return nil
}

func (s *session) recordCase(ctx context.Context, c *client.Client, a arm, i, cuts int) (err error) {
	tc, requests, answers := &s.cases[i], &s.requests[i], &s.cold[i]
	requests[0] = tc.request(tc.first, cuts)
	answers[0], err = s.ask(ctx, c, a, requests[0])
	if err != nil {
		return err
	}
	requests[1] = tc.request(tc.second(answers[0]), cuts)
	answers[1], err = s.ask(ctx, c, a, requests[1])
	return err
}

// repeat sends the recorded requests again.
func (s *session) repeat(ctx context.Context, c *client.Client, a arm) ([]exchange[*client.Answer], error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	answers := make([]exchange[*client.Answer], len(s.cases))
	if a.slow && !s.opts.Full {
		answers = answers[:1]
		s.note("The arm %s is slow, so it ran only the briefest case; --full gives it all %d.", a.name, len(s.cases))
	}
	var running sync.WaitGroup
	for i := range answers {
		running.Go(func() {
			for round, request := range s.requests[i] {
				var err error
				answers[i][round], err = s.ask(ctx, c, a, request)
				if err != nil {
					cancel(fmt.Errorf("case %s: %w", s.cases[i].name, err))
					return
				}
			}
		})
		if !a.concurrent {
			running.Wait()
		}
	}
	running.Wait()
	return answers, context.Cause(ctx)
}

func (s *session) judge(a arm, answers []exchange[*client.Answer]) Result {
	r, reportsCache := Result{Name: a.name, Verdict: Pass}, false
	for i := range answers {
		for round, got := range answers[i] {
			r.Answers++
			r.PromptTokens += got.PromptTokens
			r.CachedTokens += got.CachedTokens
			r.Drafted += got.Drafted
			r.Accepted += got.Accepted
			reportsCache = reportsCache || got.ReportsCache
			if got.CachedTokens > 0 && (a.cache != cacheRestored || got.CachedTokens > s.previous[i][round].CachedTokens) {
				r.Hits++
			}
			if sameText(s.cold[i][round], got) {
				r.SameText++
			}
			if where := difference(s.cold[i][round], got); where == "" {
				r.Identical++
			} else if r.Verdict != Fail {
				r.Verdict, r.Detail = Fail, fmt.Sprintf("case %s, round %d: %s", s.cases[i].name, round+1, where)
			}
		}
	}
	needsHits := a.cache != cacheAllowed && a.cache != cacheOff
	switch {
	case r.Verdict == Fail:
	case !s.anyCold(func(a *client.Answer) bool { return !a.Empty() }):
		r.Verdict, r.Detail = Inconclusive, "the answers are empty"
	case a.cache == cacheOff && r.Hits > 0:
		r.Verdict, r.Detail = Inconclusive, "the server's cache could not be turned off"
	case needsHits && !reportsCache:
		r.Verdict, r.Detail = Inconclusive, "the server does not report cached tokens"
	case needsHits && r.Hits == 0:
		r.Verdict, r.Detail = Inconclusive, "it never hit the cache"
	case a.drafts && r.Drafted == 0:
		r.Verdict, r.Detail = Inconclusive, "it never drafted"
	case len(s.report.Arms) == 0:
		r.Verdict = Reference
	}
	return r
}

func (s *session) anyCold(is func(*client.Answer) bool) bool {
	return slices.ContainsFunc(s.cold, func(answers exchange[*client.Answer]) bool { return slices.ContainsFunc(answers[:], is) })
}

func (s *session) note(format string, args ...any) {
	s.report.Notes = append(s.report.Notes, fmt.Sprintf(format, args...))
}
