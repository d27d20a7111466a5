package model

import (
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/nn"
)

const (
	speculatorsType = "speculators_model_type"
	defaultBlock    = 16
	maxBlock        = 1 << 8
	maxCandidates   = 1 << 10
)

// readFolderConfig reads the authors' layout of config.json, or that of the speculators library.
func (c *dflashCheckpoint) readFolderConfig(top fields) {
	sizes, speculators := top, top.has(speculatorsType)
	var second bool
	if speculators {
		sizes, second = top.under("transformer_layer_config"), top.choice(speculatorsType, "dflash", "dflash2") == "dflash2"
	} else {
		const key = "architectures"
		if len(top.entries(key)) != 1 {
			top.fail(key, "must name DFlashDraftModel or DFlash2DraftModel")
			return
		}
		second = top.entries(key)[0].choice(key, "DFlashDraftModel", "DFlash2DraftModel") == "DFlash2DraftModel"
	}
	// f finds a key wherever either layout may keep it.
	f := top
	f.find = func(key string) any {
		for _, place := range []fields{top.under("dflash_config"), top, sizes} {
			if place.has(key) {
				return place.find(place.prefix + key)
			}
		}
		return nil
	}
	top.refuse("quantization_config")
	f.refuseFlags("sample_from_anchor", "attention_bias", "mlp_bias", "attention_sink_bias")
	c.config.context = sizes.or(maxContext).count("max_position_embeddings", maxContext)
	c.config.readFolderSizes(sizes)
	c.config.readFolderRope(sizes)
	mustEqual(sizes, "hidden_size", c.target.Width)
	mustEqual(sizes, "vocab_size", c.target.Vocab)
	mustEqual(f, "draft_vocab_size", c.target.Vocab)
	mustEqual(f, "num_target_layers", c.target.Layers)

	switch {
	case speculators:
		c.readTaps(f, "aux_hidden_state_layer_ids", 1)
	case f.has("target_layer_ids"):
		c.readTaps(f, "target_layer_ids", 0)
	default:
		c.spreadTaps(f)
	}
	c.readBlock(f, f, dflashKeys{"input_embedding_scale", "output_multiplier"}, second)

	looksAhead := func(slides bool) bool {
		if speculators {
			return f.or(true).flag("sliding_window_non_causal")
		}
		return !f.or(top.under("dflash_config").or(slides).flag("causal")).flag("is_causal")
	}
	kinds, unturned := f.perLayer("layer_types", c.config.decoder.Layers), f.tokens("no_rope_layers", c.config.decoder.Layers)
	for i := range c.config.decoder.Layers {
		var mask backend.Mask
		sliding := kinds != nil && kinds[i].choice("layer_types", "full_attention", "sliding_attention") == "sliding_attention"
		if sliding {
			mask.Window = f.count("sliding_window", maxContext)
		}
		mask.Ahead = looksAhead(sliding)
		c.addLayer(mask, sliding, slices.Contains(unturned, int32(i)))
	}
}

func (c *dflashCheckpoint) readGGUFConfig(top fields) {
	f := top.under(dflashFamily.gguf.architecture)
	f.refuseFlags("sample_from_anchor")
	c.config.context = f.or(maxContext).count("context_length", maxContext)
	c.config.readGGUFSizes(f)
	mustEqual(f, "embedding_length", c.target.Width)
	if tokens, ok := top.find("tokenizer.ggml.tokens").([]string); ok && len(tokens) != c.target.Vocab {
		top.fail("tokenizer.ggml.tokens", "has %d entries, but the model's vocabulary has %d", len(tokens), c.target.Vocab)
	}
	c.readTaps(f, "target_layers", 1)
	c.readBlock(f, top.under("tokenizer.ggml"), dflashKeys{"embedding_scale", "logit_scale"}, f.or(0).whole("selector_rank", 0, maxWidth) > 0)

	f = f.under("attention")
	slides, turns := f.perLayer("sliding_window_pattern", c.config.decoder.Layers), f.perLayer("rope_pattern", c.config.decoder.Layers)
	for i := range c.config.decoder.Layers {
		mask := backend.Mask{Window: f.or(0).whole("context_window", 0, maxContext)}
		sliding := slides != nil && slides[i].flag("sliding_window_pattern")
		if sliding {
			mask.Window = f.count("sliding_window", maxContext)
		}
		mask.Ahead = !f.or(sliding).flag("causal")
		c.addLayer(mask, sliding, turns != nil && !turns[i].flag("rope_pattern"))
	}
}

// mustEqual refuses a size that the drafter states and the target does not have.
func mustEqual(f fields, key string, target int) {
	if n := f.or(target).count(key, maxWidth); n != target {
		f.fail(key, "is %d, but the model that it is to draft for has %d", n, target)
	}
}

// readTaps reads a list of the target's layers, in which the first has the number given.
func (c *dflashCheckpoint) readTaps(f fields, key string, first int) {
	entries := f.entries(key)
	if len(entries) == 0 || len(entries) > maxLayers {
		f.fail(key, "must list from 1 to %d of the model's layers", maxLayers)
	}
	for _, entry := range entries {
		layer := entry.whole(key, first, maxLayers) - first
		if layer >= c.target.Layers {
			f.fail(key, "has %d, but the model that it is to draft for has %d layers", layer+first, c.target.Layers)
		}
		c.network.Taps = append(c.network.Taps, layer)
	}
}

// spreadTaps gives each of the drafter's layers one of the target's, from its second to its third last.
func (c *dflashCheckpoint) spreadTaps(f fields) {
	layers, span := c.config.decoder.Layers, c.target.Layers-4
	if layers == 1 {
		c.network.Taps = []int{c.target.Layers / 2}
		return
	}
	if span < -1 {
		f.fail("target_layer_ids", "is missing")
	}
	for i := range layers {
		c.network.Taps = append(c.network.Taps, int(math.RoundToEven(1+float64(i*span)/float64(layers-1))))
	}
}

// dflashKeys are the names in which the formats differ.
type dflashKeys struct{ embeddingScale, multiplier string }

func (c *dflashCheckpoint) readBlock(f, vocabulary fields, keys dflashKeys, second bool) {
	c.blockSize = f.or(defaultBlock).whole("block_size", 2, maxBlock)
	c.network.EmbeddingScale = f.or(1).positive(keys.embeddingScale)
	c.block = Block{
		MaskToken:  int32(vocabulary.whole("mask_token_id", 0, c.target.Vocab-1)),
		Multiplier: f.or(1).positive(keys.multiplier),
		SoftCap:    float32(f.or(0).number("final_logit_softcapping", 0, 1e6)),
	}
	if second {
		c.network.ConvTaps = f.count("conv_kernel_size", maxTaps)
		c.network.ConvGroup = f.divisor("conv_group_size", c.target.Width, "hidden features")
		c.network.SelectorRank = f.count("selector_rank", maxWidth)
		c.block.Candidates = f.count("selector_top_k", min(maxCandidates, c.target.Vocab))
	}
}

func (c *dflashCheckpoint) addLayer(mask backend.Mask, sliding, unturned bool) {
	a := c.config.attention
	if a.QKNorm, a.Mask = true, mask; unturned {
		a.Rope = nn.Rope{}
	}
	if sliding && c.targetHasSlots { // or else a ring would cost the target its cuts at any position
		a.Window = mask.Window
	}
	c.network.Attention = append(c.network.Attention, a)
}
