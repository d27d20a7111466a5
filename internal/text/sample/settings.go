// Package sample draws a token from a row of logits. A draw depends only on the row, the settings,
// the earlier tokens and (seed, choice, position), and is the same on every architecture.
package sample

import (
	"errors"
	"fmt"
	"math"
)

// MaxLogprobs is the most alternatives that are reported for one token.
const MaxLogprobs = 20

// ErrNonFinite reports a row of logits that holds a NaN or an infinity.
var ErrNonFinite = errors.New("the model produced non-finite logits")

// ErrNoToken reports that the mask and the bias leave nothing to draw.
var ErrNoToken = errors.New("no token is allowed here")

// Settings shape the distribution. The zero value is greedy, and each zero field is off.
type Settings struct {
	Temperature       float64 // 0 is greedy
	TopK              int     // 0 or less keeps all
	TopP              float64 // 0 and 1 keep all
	MinP              float64
	PresencePenalty   float64           // over generated tokens
	FrequencyPenalty  float64           // over generated tokens
	RepetitionPenalty float64           // over prompt and generated tokens; 0 and 1 are off
	Bias              map[int32]float32 // added to logits; -Inf bans a token
}

// Logprob is a token's log-probability in the raw row.
type Logprob struct {
	Token   int32
	Logprob float32
}

// Validate names the first setting that is out of range.
func (s *Settings) Validate(vocab int) error {
	for _, r := range []struct {
		name             string
		value, low, high float64
	}{
		{"temperature", s.Temperature, 0, 1000},
		{"top_p", s.TopP, 0, 1},
		{"min_p", s.MinP, 0, 1},
		{"presence_penalty", s.PresencePenalty, -2, 2},
		{"frequency_penalty", s.FrequencyPenalty, -2, 2},
		{"repetition_penalty", s.RepetitionPenalty, 0, 1000},
	} {
		if !(r.value >= r.low && r.value <= r.high) {
			return fmt.Errorf("%s is %v, but must be from %v to %v", r.name, r.value, r.low, r.high)
		}
	}
	for token, bias := range s.Bias {
		if token < 0 || int(token) >= vocab {
			return fmt.Errorf("logit_bias names token %d, but the vocabulary has %d", token, vocab)
		}
		if !(bias <= math.MaxFloat32) {
			return fmt.Errorf("logit_bias of token %d is %v", token, bias)
		}
	}
	return nil
}
