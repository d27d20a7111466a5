package model

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/files/weights"
	"github.com/idem-llm/idem/internal/model/nn"
)

// ggufTraits are a family's conventions in GGUF files.
type ggufTraits struct {
	architecture    string
	pairsNeighbours bool   // query and key rows are ordered so that rotary pairs are (2i, 2i+1)
	ffnNorm         string // the norm before the MLP, where it is not ffn_norm
}

// ggufDivisors is the tensor that holds llama3 scaling.
const ggufDivisors = "rope_freqs.weight"

const ggufArchitecture = "general.architecture"

func ggufFamily(architecture string) (*family, error) {
	return findFamily(architecture, func(f *family) string { return f.gguf.architecture })
}

// ggufConfig reads all but the size of the vocabulary and the rotary divisors.
func ggufConfig(top fields, tensors []string) (c config) {
	family, err := ggufFamily(top.text(ggufArchitecture))
	if err != nil {
		top.fail(ggufArchitecture, "%v", err)
		return c
	}
	f := top.under(family.gguf.architecture)
	if !family.mixture && f.or(0).whole("expert_count", 0, maxWidth) > 0 {
		f.fail("expert_count", "is set, but mixtures of experts are not supported in this architecture")
	}
	c.family, c.context = family, f.count("context_length", maxContext)
	c.readGGUFSizes(f)
	c.decoder.Tied = !slices.Contains(tensors, outputHead)
	c.attention.QKVBias = slices.Contains(tensors, "blk.0.attn_q.bias")
	c.attention.OutBias = slices.Contains(tensors, "blk.0.attn_output.bias")
	interval := max(family.fullEvery, 1)
	if family.hybrid {
		interval = f.or(interval).count("full_attention_interval", maxLayers)
		c.delta = ggufDelta(f.under("ssm"))
	}
	c.full = fullEvery(interval, c.decoder.Layers)
	for _, e := range family.extras {
		e.readGGUF(&c, f, tensors)
	}
	c.checkGGUFMask(f.under("attention"))
	c.readGGUFRotation(top.under(rotationKeys))
	return c
}

// checkGGUFMask refuses keys that would let a position see other positions than its family's do.
func (c *config) checkGGUFMask(f fields) {
	if !f.or(true).flag("causal") {
		f.fail("causal", "must be true")
	}
	if window := f.or(0).whole("sliding_window", 0, maxContext); c.attention.Window == 0 && window > 0 && window < c.context {
		f.fail("sliding_window", "is %d, but this architecture has no sliding window", window)
	}
}

func (c *config) readGGUFSizes(f fields) {
	blocks := f.count("block_count", maxLayers)
	c.decoder = nn.Decoder{
		Width:  f.count("embedding_length", maxWidth),
		Layers: blocks - f.or(0).whole("nextn_predict_layers", 0, blocks-1),
		Eps:    f.epsilon("attention.layer_norm_rms_epsilon"),
	}
	c.readHidden(f, "feed_forward_length")
	a := &c.attention
	a.Heads = f.count("attention.head_count", maxHeads)
	a.KVHeads = f.or(a.Heads).divisor("attention.head_count_kv", a.Heads, "attention heads")
	a.HeadDim = f.or(c.decoder.Width/a.Heads).count("attention.key_length", maxHeadDim)
	c.readGGUFRope(f.under("rope"))
}

func ggufDelta(f fields) nn.GatedDelta {
	d := nn.GatedDelta{Tiled: true}
	d.ValueHeads = f.count("time_step_rank", maxHeads)
	d.KeyHeads = f.divisor("group_count", d.ValueHeads, "value heads")
	d.KeyDim, d.Taps = f.count("state_size", maxHeadDim), f.whole("conv_kernel", 2, maxTaps)
	width := f.whole("inner_size", d.ValueHeads, d.ValueHeads*maxHeadDim)
	if d.ValueDim = width / d.ValueHeads; width%d.ValueHeads != 0 {
		f.fail("inner_size", "is %d, which the %d value heads do not divide", width, d.ValueHeads)
	}
	return d
}

func (c *config) readGGUFRope(f fields) {
	rope := &c.attention.Rope
	rope.Theta = f.or(10000).theta("freq_base")
	rope.Dim = f.or(c.attention.HeadDim).count("dimension_count", maxHeadDim)
	c.checkRotaryDim(f, "dimension_count")
	f.refuse("scale_linear")
	f = f.under("scaling")
	if f.choice("type", "none", "yarn") == "none" {
		// To llama.cpp a factor without a type means linear scaling.
		if factor := f.or(0).number("factor", 0, 1e6); !f.has("type") && factor != 0 && factor != 1 {
			f.fail("factor", "asks for linear scaling, which is not supported")
		}
		f.or(1).number("attn_factor", 1, 1)
		return
	}
	f.refuse("yarn_log_multiplier", "yarn_ext_factor")
	rope.Yarn = &nn.Yarn{
		Factor:          f.stretch("factor"),
		OriginalContext: f.or(c.context).count("original_context_length", maxContext),
		BetaFast:        f.or(yarnBetaFast).positive("yarn_beta_fast"),
		BetaSlow:        f.or(yarnBetaSlow).positive("yarn_beta_slow"),
		Gain:            f.or(1).positive("attn_factor"),
	}
	if key := "yarn_attn_factor"; f.has(key) {
		rope.Yarn.Gain *= float32(float64(f.positive(key)) / rope.Yarn.DefaultScale())
	}
	c.stretchContext()
}

func (c *config) readGGUFDivisors(source weights.Source) (err error) {
	if !slices.Contains(source.Names(), ggufDivisors) {
		return nil
	}
	rope := &c.attention.Rope
	if rope.Divisors, err = readFloats(source, ggufDivisors, rope.Dim/2); err != nil {
		return err
	}
	for _, d := range rope.Divisors {
		if !(d >= 0.5 && d <= 1e9) {
			return fmt.Errorf("tensor %s holds %v, but must be from 0.5 to 1e9", ggufDivisors, d)
		}
	}
	return nil
}
