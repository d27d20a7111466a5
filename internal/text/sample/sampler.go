package sample

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/base/fmath"
)

const (
	// minTemperature is where sampling turns greedy, well before its inverse overflows.
	minTemperature = 1e-9
	// likelyDepth, in nats under the best token, holds enough of the mass to settle most top-p tests.
	likelyDepth = 8
)

// Sampler holds one row at a time, and scratch that any number of sequences may share in turn.
type Sampler struct {
	raw, adjusted row
	scratch       []float32
	heap          []rank
}

// New returns a sampler for rows of vocab logits.
func New(vocab int) *Sampler {
	blocks := (vocab + block - 1) / block
	return &Sampler{
		raw:      row{maxima: make([]float32, blocks)},
		adjusted: row{maxima: make([]float32, blocks)},
		scratch:  make([]float32, vocab),
	}
}

// Load makes logits the current row. It is kept, and never changed.
func (s *Sampler) Load(logits []float32) error {
	if len(logits) != len(s.scratch) {
		return fmt.Errorf("the model produced %d logits for a vocabulary of %d", len(logits), len(s.scratch))
	}
	if !s.raw.load(logits) {
		return ErrNonFinite
	}
	return nil
}

// Draw picks the token at a position of a sequence from the current row. The mask has a bit set for
// each allowed token; nil allows all.
func (s *Sampler) Draw(q *Sequence, position int, mask []uint64) (int32, error) {
	r := &s.raw
	if mask != nil || len(q.seen) > 0 || len(q.bias) > 0 {
		copy(s.scratch, r.logits)
		q.adjust(s.scratch)
		if mask != nil {
			ban(s.scratch, mask)
		}
		r = &s.adjusted
		r.load(s.scratch)
		if r.best.logit == negInf {
			return 0, ErrNoToken
		}
	}
	set := &q.settings
	if set.Temperature < minTemperature {
		return r.best.token, nil
	}

	topK := atLeast(negInf)
	if set.TopK > 0 && set.TopK < len(r.logits) {
		topK = s.top(r, set.TopK)[0]
	}
	cutoff := topK
	if set.MinP > 0 {
		cutoff = stricter(cutoff, r.under(-fmath.Log(set.MinP), set.Temperature))
	}
	n := newNoise(q.seed, q.choice, position)
	for {
		// The nucleus is never built. A winner inside it would have won among its members too,
		// and one outside it rules out itself and all behind it.
		winner := r.race(cutoff, 1/set.Temperature, n)
		cutoff = rank{winner.logit, winner.token - 1}
		if set.TopP == 0 || set.TopP == 1 || winner == r.best || r.shortOfTopP(cutoff, topK, set) {
			return winner.token, nil
		}
	}
}

// under is the cutoff at a depth, in nats, under the best token.
func (r *row) under(depth, temperature float64) rank {
	return atLeast(narrow(float64(r.best.logit) - float64(depth*temperature)))
}

// shortOfTopP reports whether the leaders hold less than top-p of the mass that topK admits.
func (r *row) shortOfTopP(leaders, topK rank, set *Settings) bool {
	scale := 1 / set.Temperature
	lead := r.mass(leaders, scale)
	likely := stricter(topK, r.under(likelyDepth, set.Temperature))
	// A part never sums to more than the whole, so the first test only saves time.
	return lead < set.TopP*r.mass(likely, scale) || (likely != topK && lead < set.TopP*r.mass(topK, scale))
}

func (s *Sampler) top(r *row, k int) []rank {
	s.heap = slices.Grow(s.heap[:0], k)[:k]
	r.top(s.heap)
	return s.heap
}

// Logprobs returns a token's log-probability in the current raw row, and fills top with the most
// likely tokens in order. top must be no longer than the row.
func (s *Sampler) Logprobs(token int32, top []Logprob) float32 {
	r := &s.raw
	logSum := fmath.Log(r.mass(atLeast(negInf), 1))
	logprob := func(logit float32) float32 { return narrow(float64(logit) - float64(r.best.logit) - logSum) }
	if len(top) > 0 {
		heap := s.top(r, len(top))
		for last := len(top) - 1; last >= 0; last-- {
			top[last] = Logprob{heap[0].token, logprob(heap[0].logit)}
			replaceRoot(heap[:max(last, 1)], heap[last])
		}
	}
	return logprob(r.logits[token])
}
