package sample

import (
	"math"
	"math/bits"
)

// Sequence is what one answer's draws share: settings, seed and the tokens that penalties count.
type Sequence struct {
	settings Settings
	seed     uint64
	choice   int
	bias     []biased
	seen     []seen
	index    map[int32]int // into seen; nil without penalties
}

type biased struct {
	token int32
	by    float32
}

type seen struct{ token, generated int32 }

// NewSequence starts an answer. The settings must be valid.
func NewSequence(s Settings, seed uint64, choice int, prompt []int32) *Sequence {
	q := &Sequence{settings: s, seed: seed, choice: choice}
	for token, by := range s.Bias {
		q.bias = append(q.bias, biased{token, by})
	}
	if s.repeats() || s.PresencePenalty != 0 || s.FrequencyPenalty != 0 {
		q.index = map[int32]int{}
	}
	if s.repeats() {
		for _, token := range prompt {
			q.entry(token)
		}
	}
	return q
}

func (s *Settings) repeats() bool { return s.RepetitionPenalty != 0 && s.RepetitionPenalty != 1 }

// Accept records a generated token.
func (q *Sequence) Accept(token int32) {
	if q.index != nil {
		q.entry(token).generated++
	}
}

func (q *Sequence) entry(token int32) *seen {
	i, ok := q.index[token]
	if !ok {
		i = len(q.seen)
		q.index[token] = i
		q.seen = append(q.seen, seen{token: token})
	}
	return &q.seen[i]
}

// adjust applies the penalties and then the bias.
func (q *Sequence) adjust(logits []float32) {
	s := &q.settings
	for _, e := range q.seen {
		logit := float64(logits[e.token])
		if s.repeats() && logit > 0 {
			logit /= s.RepetitionPenalty
		} else if s.repeats() {
			logit = float64(logit * s.RepetitionPenalty)
		}
		if e.generated > 0 {
			logit -= float64(float64(e.generated)*s.FrequencyPenalty) + s.PresencePenalty
		}
		logits[e.token] = narrow(logit)
	}
	for _, b := range q.bias {
		if b.by == negInf {
			logits[b.token] = negInf
		} else {
			logits[b.token] = narrow(float64(logits[b.token]) + float64(b.by))
		}
	}
}

func narrow(x float64) float32 { return float32(min(max(x, -math.MaxFloat32), math.MaxFloat32)) }

// ban sets to -Inf the logits that a mask does not allow, those past its end too.
func ban(logits []float32, mask []uint64) {
	for b := 0; b*block < len(logits); b++ {
		part := logits[b*block : min((b+1)*block, len(logits))]
		if b >= len(mask) || mask[b] == 0 {
			copy(part, bannedBlock[:])
			continue
		}
		for banned := ^mask[b] & (1<<len(part) - 1); banned != 0; banned &= banned - 1 {
			part[bits.TrailingZeros64(banned)] = negInf
		}
	}
}

var bannedBlock = func() (b [block]float32) {
	for i := range b {
		b[i] = negInf
	}
	return b
}()
