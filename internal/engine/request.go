package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idem-llm/idem/internal/text/sample"
)

// Request asks for one continuation. The n choices of a prompt are n requests that differ in Choice.
// The engine reads its slices and maps until it ends, and calls Stop and Logits from the step loop, where they
// must not block. No hook is called once Stream.Result has returned.
type Request struct {
	Prompt    []int32
	Images    []Image // in the order of the prompt
	MaxTokens int     // 0 runs to a stop or to the end of the context
	WarmOnly  bool    // computes and caches the prompt, and ends with FinishLength and no token
	Sampling  sample.Settings
	Seed      uint64
	Choice    int

	// StopTokens end the answer. The caller lists the model's end tokens here, or omits them to
	// ignore them. The stop token is emitted and counted like any other.
	StopTokens []int32
	// Stop, if set, sees each token but a stop token before it is emitted, and makes it the last
	// by returning true.
	Stop       func(token int32) bool
	Constraint Constraint

	Logprobs    bool                      // fills Token.Logprob
	TopLogprobs int                       // fills Token.Top, up to sample.MaxLogprobs
	Digest      bool                      // fills Result.Digest
	Logits      func(row []float32) error // sees the raw row of each token, valid during the call
	// Scores, if set, is filled for the prompt, with TopLogprobs alternatives. That takes every row, so it implies NoCache.
	Scores *Scores

	Hints     []Hint
	NoCache   bool   // neither reads nor fills the cache
	CacheSalt string // shares the cache only with requests of the same salt
}

// Constraint limits which tokens may come next. It is called beside the passes, one call at a time, and only its
// own request waits for it.
type Constraint interface {
	// Mask has bit t%64 of word t/64 set for each allowed token t. Nil allows all. The result is
	// read until the next call.
	Mask() []uint64
	// Accept is told of each drawn token but the last. An error ends the request after that token.
	Accept(token int32) error
}

// Hint marks a place where a later prompt may part from this one. It never changes an answer, and
// one outside the prompt is ignored.
type Hint struct {
	Position int  // the number of prompt tokens before the place
	Strong   bool // likely: after the system prompt, before the last assistant turn; else any message's end
}

// Token is one generated token.
type Token struct {
	ID      int32
	Logprob float32
	Top     []sample.Logprob // most likely first
}

// Finish says why an answer ended.
type Finish string

// The ways to end.
const (
	FinishStopToken Finish = "stop_token" // the last token is one of Request.StopTokens
	FinishStopHook  Finish = "stop_hook"  // Request.Stop returned true
	FinishLength    Finish = "length"     // Request.MaxTokens
	FinishContext   Finish = "context"    // the context is full
	FinishCancelled Finish = "cancelled"  // the error is the context's, or ErrClosed
	FinishError     Finish = "error"
)

// MissReason says why the cache held no more of a prompt.
type MissReason string

// The reasons.
const (
	MissNone     MissReason = ""           // the prompt repeats or extends a cached sequence
	MissNew      MissReason = "new prefix" // nothing cached starts like it
	MissDiverged MissReason = "diverged"   // it parts from what is cached at Miss.At
	MissEvicted  MissReason = "evicted"    // it was cached up to Miss.At
	MissDisabled MissReason = "cache off"  // Request.NoCache
)

// Miss is a reason and, where it has one, its position.
type Miss struct {
	Reason MissReason
	At     int
}

// String words the miss for a log line.
func (m Miss) String() string {
	switch m.Reason {
	case MissNone:
		return "none"
	case MissDiverged:
		return fmt.Sprintf("diverged at token %d", m.At)
	default:
		return string(m.Reason)
	}
}

// Result sums up a request, also one that failed.
type Result struct {
	Finish Finish
	// Cached and Computed split the prompt's tokens. Restored is the part of Cached read from disk
	// or the host cache.
	Cached, Computed, Restored int
	Generated                  int
	Drafted, Accepted          int // draft tokens that were verified, and those of them that were kept
	Preemptions                int
	Miss                       Miss
	Digest                     string // hex SHA-256 of the raw rows as little-endian float32
	// QueueTime runs to admission, PromptTime from there to the first token, GenerateTime to the last.
	QueueTime, PromptTime, GenerateTime time.Duration
}

// Errors of Submit.
var (
	ErrBusy    = errors.New("too many requests are waiting; retry shortly")
	ErrClosed  = errors.New("the engine has stopped")
	ErrInvalid = errors.New("invalid request") // wrapped with the cause
)

// ContextError reports a prompt that leaves no room for an answer.
type ContextError struct{ Prompt, Context int }

func (e *ContextError) Error() string {
	return fmt.Sprintf("the prompt has %d tokens, but the context holds %d including the answer; shorten it or raise --context",
		e.Prompt, e.Context)
}

func (r *Request) validate(vocab, context int) error {
	if len(r.Prompt) >= context {
		return &ContextError{Prompt: len(r.Prompt), Context: context}
	}
	if len(r.Prompt) == 0 {
		return fmt.Errorf("%w: the prompt is empty", ErrInvalid)
	}
	if i := slices.IndexFunc(r.Prompt, func(t int32) bool { return t < 0 || int(t) >= vocab }); i >= 0 {
		return fmt.Errorf("%w: the prompt holds token %d, but the vocabulary has %d", ErrInvalid, r.Prompt[i], vocab)
	}
	if r.MaxTokens < 0 {
		return fmt.Errorf("%w: max_tokens is %d", ErrInvalid, r.MaxTokens)
	}
	if r.TopLogprobs < 0 || r.TopLogprobs > sample.MaxLogprobs {
		return fmt.Errorf("%w: logprobs is %d, but must be from 0 to %d", ErrInvalid, r.TopLogprobs, sample.MaxLogprobs)
	}
	if err := r.Sampling.Validate(vocab); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return r.validateImages()
}
