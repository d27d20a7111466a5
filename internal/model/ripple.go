package model

import (
	"slices"

	"github.com/idem-llm/idem/internal/model/nn"
)

// ripple has sliding layers, which alone have positions, and a full layer after every four.
var ripple = family{
	name: "ripple",
	folder: folderTraits{
		modelType:  "ricursive",
		layerTypes: map[string]bool{"sliding_attention": false},
		modules: map[string]string{
			"attn_gate":               "self_attn.g_proj",
			"attn_vres_lambda.weight": "self_attn.value_res_lambda",
			"post_attention_norm":     "post_attention_layernorm",
			"ffn_norm":                "pre_feedforward_layernorm",
			"post_ffw_norm":           "post_feedforward_layernorm",
		},
	},
	gguf:      ggufTraits{architecture: "ricursive"},
	fullEvery: 5,
	extras:    []extra{{readFolderRipple, readGGUFRipple, writeRipple}},
	sampling:  qwen35.sampling, // it publishes none, and repeats itself when greedy
	layers: func(c *config) nn.Layers {
		return func(layer int) (nn.Block, nn.Block) {
			attention, mlp := c.attention, c.mlp
			attention.QKNorm, mlp.Clamp = true, c.clamps[layer]
			if c.full[layer] {
				attention.Window, attention.Rope = 0, nn.Rope{}
			}
			return nn.Normed{Block: attention, Norm: "post_attention_norm"}, nn.Normed{Block: mlp, Norm: "post_ffw_norm"}
		}
	},
}

const maxClamp = 1e30

func readFolderRipple(c *config, f fields) {
	c.decoder.EmbeddingScale = f.or(1).positive("embed_scale")
	c.attention.Window = f.count("sliding_window", maxContext)
	c.attention.ValueResidual = f.or(false).flag("use_valres")
	if f.or(true).flag("use_gated_attention") {
		c.attention.Gate = nn.GateApart
	}
	c.clamps = slices.Repeat([]float32{float32(f.or(0).number("ffn_clamp_threshold", 0, maxClamp))}, c.decoder.Layers)
}

func readGGUFRipple(c *config, f fields, tensors []string) {
	const pattern, turns, clamp = "attention.sliding_window_pattern", "attention.rope_pattern", "swiglu_clamp"
	a, layers := &c.attention, c.decoder.Layers
	c.decoder.EmbeddingScale = f.or(1).positive("embedding_scale")
	a.Window = f.count("attention.sliding_window", maxContext)
	a.Rope.Theta = f.or(float64(a.Rope.Theta)).theta("rope.freq_base_swa")
	a.ValueResidual = slices.Contains(tensors, "blk.0.attn_vres_lambda.weight")
	if slices.Contains(tensors, "blk.0.attn_gate.weight") {
		a.Gate = nn.GateApart
	}
	for i, entry := range f.perLayer(pattern, layers) {
		c.full[i] = !entry.flag(pattern)
	}
	for i, entry := range f.perLayer(turns, layers) {
		if entry.flag(turns) == c.full[i] {
			f.fail(turns, "must turn the sliding layers and no others")
		}
	}
	for _, entry := range f.or(0).eachLayer(clamp, layers) {
		c.clamps = append(c.clamps, float32(entry.number(clamp, 0, maxClamp)))
	}
}

func writeRipple(c *config, w keyWriter, _ int) error {
	slides := make([]bool, len(c.full))
	for i, full := range c.full {
		slides[i] = !full
	}
	w.set("vocab_size", c.decoder.Vocab)
	w.set("embedding_scale", c.decoder.EmbeddingScale)
	w.set("attention.sliding_window", c.attention.Window)
	w.set("attention.sliding_window_pattern", slides)
	w.set("attention.rope_pattern", slides)
	w.set("swiglu_clamp", c.clamps[0]) // a folder has one for all layers
	return nil
}
