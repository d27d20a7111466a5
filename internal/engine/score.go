package engine

import (
	"fmt"

	"github.com/idem-llm/idem/internal/text/sample"
)

// Scores are the log-probabilities of a prompt's tokens, from the second on. They are complete once the
// request has given a token, or has ended without an error.
type Scores struct {
	logprobs []float32
	tops     []sample.Logprob
	top      int // alternatives for each token
	done     int // rows that have been scored
}

// NewScores returns room for a prompt's tokens, each with so many alternatives.
func NewScores(tokens, top int) *Scores {
	rows := max(tokens-1, 0)
	return &Scores{logprobs: make([]float32, rows), tops: make([]sample.Logprob, rows*top), top: top}
}

// At returns the log-probability of the token at a position above 0, and the likeliest tokens there.
func (s *Scores) At(position int) (float32, []sample.Logprob) {
	return s.logprobs[position-1], s.tops[(position-1)*s.top : position*s.top]
}

func (s *Scores) pending() bool { return s != nil && s.done < len(s.logprobs) }

// limitScoring cuts the grants of prompts that want every row's logits to what one pass can give, so that
// no more rows than that are ever held. It returns the rows of logits that are left for drafts.
func (e *Engine) limitScoring(grants []int) (spare int) {
	spare = max(e.opts.Memory.Limits.Logits-len(e.running), 0)
	taken := false
	for i, s := range e.running {
		if s.Scores.pending() && grants[i] > 0 {
			grants[i] = min(grants[i], 1+spare)
			spare, taken = spare-(grants[i]-1), true
		}
	}
	if !taken {
		return e.opts.Memory.Limits.Drafts
	}
	return spare
}

// score takes the rows of a run that are followed by a token of the prompt, and returns the rest.
func (e *Engine) score(s *sequence, logits [][]float32) (rest [][]float32, err error) {
	if !s.Scores.pending() {
		return logits, nil
	}
	defer e.contain(&err)
	scores := s.Scores
	for position := s.pos; len(logits) > 0 && position < len(scores.logprobs); position++ {
		if err := e.sampler.Load(logits[0]); err != nil {
			return nil, fmt.Errorf("%w: %w", errBadLogits, err)
		}
		_, top := scores.At(position + 1)
		scores.logprobs[position] = e.sampler.Logprobs(s.Prompt[position+1], top)
		scores.done, logits = max(scores.done, position+1), logits[1:]
	}
	return logits, nil
}
