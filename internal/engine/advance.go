package engine

import (
	"errors"
	"fmt"
	"time"
	"unsafe"
)

var errBadLogits = errors.New("cannot sample")

// outcome is what drawing from a row came to.
type outcome struct {
	finish   Finish // if the token was the last
	err      error
	unmasked bool // nothing was drawn, since the mask is not ready
}

// advance draws a sequence's next token from a row and emits it. Everything that sees tokens sees them
// here, one at a time.
func (e *Engine) advance(s *sequence, row []float32) (o outcome) {
	defer e.contain(&o.err)
	if err := e.sampler.Load(row); err != nil {
		return outcome{err: fmt.Errorf("%w: %w", errBadLogits, err)}
	}
	switch {
	case s.WarmOnly:
		return outcome{finish: FinishLength}
	case !e.awaitMask(s):
		return outcome{unmasked: true}
	case s.mask.err != nil:
		return outcome{err: s.mask.err}
	}
	id, err := e.sampler.Draw(s.sampling, len(s.tokens), s.mask.allowed)
	if err != nil {
		return outcome{err: err}
	}
	top, err := s.stream.reserve()
	if err == nil && s.Logits != nil {
		err = s.Logits(row)
	}
	if err != nil {
		return outcome{err: err}
	}
	o.finish = e.finishAt(s, id)
	var logprob float32
	if s.Logprobs || s.TopLogprobs > 0 {
		logprob = e.sampler.Logprobs(id, top)
	}
	e.record(s, id, row)
	s.stream.emit(id, logprob)
	if s.Constraint != nil && o.finish == "" {
		e.beginMask(s, id)
	}
	return o
}

// finishAt returns the finish, if a token is a sequence's last.
func (e *Engine) finishAt(s *sequence, id int32) Finish {
	switch {
	case s.isStopToken(id):
		return FinishStopToken
	case s.Stop != nil && s.Stop(id):
		return FinishStopHook
	case s.result.Generated+1 == s.MaxTokens:
		return FinishLength
	case len(s.tokens)+1 == e.opts.Memory.Limits.Context:
		return FinishContext
	default:
		return ""
	}
}

func (e *Engine) record(s *sequence, id int32, row []float32) {
	if s.digest != nil {
		// Every supported architecture is little-endian.
		s.digest.Write(unsafe.Slice((*byte)(unsafe.Pointer(&row[0])), 4*len(row)))
	}
	if s.result.Generated == 0 {
		s.firstToken = time.Now()
	}
	s.tokens = append(s.tokens, id)
	s.sampling.Accept(id)
	s.result.Generated++
	e.stats.GeneratedTokens++
}
