package model

import (
	"github.com/idem-llm/idem/internal/model/nn"
	"github.com/idem-llm/idem/internal/text/sample"
)

// Bounds on what a file may claim. They are far above any real model, and keep products from overflowing.
const (
	maxLayers  = 1 << 10
	maxHeads   = 1 << 10
	maxHeadDim = 1 << 12
	maxExperts = 1 << 12
	maxTaps    = 1 << 6
	maxWidth   = 1 << 22
	maxContext = 1 << 26
	maxEntries = 1 << 12 // of a list of settings
)

// The turns between which yarn fades, unless a model names others.
const yarnBetaFast, yarnBetaSlow = 32, 1

// config is what a family's plan reads, whichever format it came from.
type config struct {
	family    *family
	context   int
	decoder   nn.Decoder
	attention nn.Attention
	mlp       nn.MLP
	// Only some families have the rest.
	mixture nn.Mixture
	streams *nn.Streams
	delta   nn.GatedDelta
	full    []bool    // whether each layer has full attention, and neither a window nor the delta rule
	clamps  []float32 // of each layer's MLP
}

// ffn returns the block that follows each layer's mixer.
func (c *config) ffn() nn.Block {
	if c.family.mixture {
		return c.mixture
	}
	return c.mlp
}

// fullEvery returns config.full for a model in which each interval-th layer is full.
func fullEvery(interval, layers int) []bool {
	full := make([]bool, layers)
	for i := range full {
		full[i] = (i+1)%interval == 0
	}
	return full
}

// readHidden reads the MLP's width, which a mixture has no use for and need not state.
func (c *config) readHidden(f fields, key string) {
	if c.family.mixture {
		c.mlp.Hidden = f.or(0).whole(key, 0, maxWidth)
	} else {
		c.mlp.Hidden = f.count(key, maxWidth)
	}
}

// checkRotaryDim refuses a number of turned features that does not make pairs within a head.
func (c *config) checkRotaryDim(f fields, key string) {
	if dim := c.attention.Rope.Dim; dim < 2 || dim%2 != 0 || dim > c.attention.HeadDim {
		f.fail(key, "gives %d rotary features, which is not an even number from 2 to the head's %d", dim, c.attention.HeadDim)
	}
}

// stretchContext lengthens the context to what yarn reaches. Those who add yarn to a model's
// configuration seldom raise its context too.
func (c *config) stretchContext() {
	y := c.attention.Rope.Yarn
	c.context = max(c.context, int(min(float64(y.Factor)*float64(y.OriginalContext), maxContext)))
}

// samplingKeys are a format's names for the sampling settings.
type samplingKeys struct{ temperature, topK, topP, minP, repetitionPenalty string }

// read overrides s with the settings that f has.
func (k samplingKeys) read(f fields, s sample.Settings) sample.Settings {
	s.Temperature = f.or(s.Temperature).number(k.temperature, 0, 1000)
	s.TopK = max(f.or(s.TopK).whole(k.topK, -1, maxWidth), 0)
	s.TopP = f.or(s.TopP).number(k.topP, 0, 1)
	s.MinP = f.or(s.MinP).number(k.minP, 0, 1)
	s.RepetitionPenalty = f.or(s.RepetitionPenalty).number(k.repetitionPenalty, 0, 1000)
	return s
}
