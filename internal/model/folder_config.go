package model

import (
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/nn"
)

// folderTraits are a family's conventions in Hugging Face folders.
type folderTraits struct {
	modelType    string
	headDim      int               // where head_dim is absent; 0 shares the width among the heads
	gainsLessOne bool              // norms store their gain minus one
	sigmoidGate  bool              // the delta rule's output gate may be a sigmoid
	layerTypes   map[string]bool   // those besides full_attention, and whether each is full too
	modules      map[string]string // add to folderModules, and replace some
}

func folderFamily(modelType string) (*family, error) {
	return findFamily(strings.TrimSuffix(modelType, "_text"), func(f *family) string { return f.folder.modelType })
}

// folderConfig reads a config.json. A multimodal one gives its text model.
func folderConfig(top fields) (c config) {
	family, err := folderFamily(top.text("model_type"))
	if err != nil {
		top.fail("model_type", "%v", err)
		return c
	}
	f := top
	if top.has("text_config") {
		f = top.under("text_config")
	}
	f.refuseFlags("mlp_bias")
	if _, slides := family.folder.layerTypes["sliding_attention"]; !slides {
		f.refuseFlags("use_sliding_window")
	}
	c.family, c.context = family, f.count("max_position_embeddings", maxContext)
	c.readFolderSizes(f)
	c.decoder.Tied = top.or(f.or(false).flag("tie_word_embeddings")).flag("tie_word_embeddings")
	c.attention.QKVBias = f.or(false).flag("attention_bias")
	c.attention.OutBias = c.attention.QKVBias
	c.readFolderRope(f)
	c.readFolderLayerTypes(f)
	if family.hybrid {
		c.readFolderDelta(f)
	}
	for _, e := range family.extras {
		e.readFolder(&c, f)
	}
	return c
}

func (c *config) readFolderDelta(f fields) {
	d := &c.delta
	d.ValueHeads = f.count("linear_num_value_heads", maxHeads)
	d.KeyHeads = f.divisor("linear_num_key_heads", d.ValueHeads, "value heads")
	d.KeyDim, d.ValueDim = f.count("linear_key_head_dim", maxHeadDim), f.count("linear_value_head_dim", maxHeadDim)
	d.Taps = f.whole("linear_conv_kernel_dim", 2, maxTaps)
	gates := []string{"silu", "swish"}
	if c.family.folder.sigmoidGate {
		gates = append(gates, "sigmoid")
	}
	if f.choice("output_gate_type", gates...) == "sigmoid" {
		d.Gate = backend.Sigmoid
	}
}

func (c *config) readFolderSizes(f fields) {
	f.choice("hidden_act", "silu", "swish")
	c.decoder = nn.Decoder{
		Vocab:  f.count("vocab_size", maxWidth),
		Width:  f.count("hidden_size", maxWidth),
		Layers: f.count("num_hidden_layers", maxLayers),
		Eps:    f.epsilon("rms_norm_eps"),
	}
	c.readHidden(f, "intermediate_size")
	a := &c.attention
	a.Heads = f.count("num_attention_heads", maxHeads)
	a.KVHeads = f.or(a.Heads).divisor("num_key_value_heads", a.Heads, "attention heads")
	if a.HeadDim = c.family.folder.headDim; a.HeadDim == 0 {
		a.HeadDim = c.decoder.Width / a.Heads
	}
	a.HeadDim = f.or(a.HeadDim).count("head_dim", maxHeadDim)
}

func (c *config) readFolderLayerTypes(f fields) {
	const key = "layer_types"
	interval := max(c.family.fullEvery, 1)
	if c.family.hybrid {
		interval = f.or(interval).count("full_attention_interval", maxLayers)
	}
	c.full = fullEvery(interval, c.decoder.Layers)
	for i, entry := range f.perLayer(key, c.decoder.Layers) {
		kind := entry.text(key)
		full, known := c.family.folder.layerTypes[kind]
		if c.full[i] = full || kind == "full_attention"; !known && !c.full[i] {
			f.fail(key, "%.60q is not supported", kind)
		}
	}
}

// readFolderRope reads rope_parameters, or the top-level keys and rope_scaling that came before it.
func (c *config) readFolderRope(f fields) {
	scaling := f.under("rope_parameters")
	for _, key := range []string{"rope_parameters", "rope_scaling"} {
		if len(f.or(map[string]any{}).object(key)) > 0 {
			scaling = f.under(key)
			scaling.refuse("full_attention", "sliding_attention") // settings for each type of layer
		}
	}
	holder := func(key string) fields {
		for _, place := range []fields{scaling, f.under("rope_parameters")} {
			if place.has(key) {
				return place
			}
		}
		return f
	}
	rope := &c.attention.Rope
	rope.Theta = holder("rope_theta").or(10000).theta("rope_theta")
	rope.Dim = c.attention.HeadDim
	if key := "partial_rotary_factor"; c.family.hybrid {
		rope.Dim = int(float64(rope.Dim) * holder(key).or(0.25).number(key, 0, 1))
		c.checkRotaryDim(holder(key), key)
	} else {
		c.checkRotaryDim(f, "head_dim")
		if c.family != &dflashFamily { // a drafter may inherit the key from its target, and its authors' code ignores it
			holder(key).or(1).number(key, 1, 1)
		}
	}
	const original = "original_max_position_embeddings"
	kind := "rope_type"
	if !scaling.has(kind) {
		kind = "type"
	}
	if !scaling.has(kind) && scaling.or(1).positive("factor") != 1 {
		scaling.fail("rope_type", "is missing")
	}
	switch scaling.choice(kind, "default", "llama3", "yarn") {
	case "llama3":
		low, high := scaling.positive("low_freq_factor"), scaling.positive("high_freq_factor")
		if high <= low {
			scaling.fail("high_freq_factor", "must exceed low_freq_factor")
		}
		rope.Divisors = rope.Llama3Divisors(scaling.stretch("factor"), low, high, scaling.count(original, maxContext))
	case "yarn":
		scaling.refuse("mscale", "mscale_all_dim")
		if !scaling.or(true).flag("truncate") {
			scaling.fail("truncate", "must be true")
		}
		rope.Yarn = &nn.Yarn{
			Factor:          scaling.stretch("factor"),
			OriginalContext: scaling.or(c.context).count(original, maxContext),
			BetaFast:        scaling.or(yarnBetaFast).positive("beta_fast"),
			BetaSlow:        scaling.or(yarnBetaSlow).positive("beta_slow"),
			Gain:            1,
		}
		if key := "attention_factor"; scaling.has(key) {
			rope.Yarn.Gain = float32(float64(scaling.positive(key)) / rope.Yarn.DefaultScale())
		}
		c.stretchContext()
	}
}
