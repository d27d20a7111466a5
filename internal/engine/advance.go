package engine

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/idem-llm/idem/internal/text/sample"
)

// logprobBatch is how many tokens' alternatives share one allocation.
const logprobBatch = 64

var errBadLogits = errors.New("cannot sample")

// advance draws a sequence's next token from a row and emits it. It returns the finish, if that token
// is the last. Everything that sees tokens sees them here, one at a time.
func (e *Engine) advance(s *sequence, row []float32) (finish Finish, err error) {
	defer e.contain(&err)
	if err := e.sampler.Load(row); err != nil {
		return "", fmt.Errorf("%w: %w", errBadLogits, err)
	}
	var mask []uint64
	if s.Constraint != nil {
		mask = s.Constraint.Mask()
	}
	id, err := e.sampler.Draw(s.sampling, len(s.tokens), mask)
	if err != nil {
		return "", err
	}
	if s.Logits != nil {
		if err := s.Logits(row); err != nil {
			return "", err
		}
	}
	stopToken := s.isStopToken(id)
	if s.Constraint != nil && !stopToken {
		if err := s.Constraint.Accept(id); err != nil {
			return "", err
		}
	}
	switch {
	case stopToken:
		finish = FinishStopToken
	case s.Stop != nil && s.Stop(id):
		finish = FinishStopHook
	case s.result.Generated+1 == s.MaxTokens:
		finish = FinishLength
	case len(s.tokens)+1 == e.opts.Memory.Limits.Context:
		finish = FinishContext
	}
	e.emit(s, id, row)
	return finish, nil
}

func (e *Engine) emit(s *sequence, id int32, row []float32) {
	token := Token{ID: id}
	if s.Logprobs || s.TopLogprobs > 0 {
		k := min(s.TopLogprobs, len(row))
		if len(s.logprobs) < k {
			s.logprobs = make([]sample.Logprob, k*logprobBatch)
		}
		token.Top, s.logprobs = s.logprobs[:k:k], s.logprobs[k:]
		token.Logprob = e.sampler.Logprobs(id, token.Top)
	}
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
	s.stream.emit(token)
}
