package drafter

import (
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/family"
	"github.com/idem-llm/idem/internal/model/nn"
)

const (
	speculatorsType = "speculators_model_type"
	defaultBlock    = 16
	maxBlock        = 1 << 8
	maxCandidates   = 1 << 10
)

// dflashConfig is a drafter's settings, read against the model that it is to serve.
type dflashConfig struct {
	*checkpoint.Table
	target    *family.Model
	attention nn.Attention // what its layers have in common
	network   nn.DFlash
	block     Block
	blockSize int
}

// readDFlash reads a GGUF, the authors' layout of config.json, or that of the speculators library.
func readDFlash(t *checkpoint.Table, target *family.Model) *dflashConfig {
	c, top := &dflashConfig{Table: t, target: target}, t.Folder
	speculators := top.Key(speculatorsType).Has()
	second := t.GGUF.Key("selector_rank").Or(0).Whole(0, checkpoint.MaxWidth) > 0
	switch names := top.Key("architectures"); {
	case speculators:
		t.Folder, second = top.Key("transformer_layer_config"), top.Key(speculatorsType).Choice("dflash", "dflash2") == "dflash2"
		t.Ignore(func(stored string) bool { return stored == "embed_tokens.weight" || stored == "lm_head.weight" }) // copies of the target's
	case len(names.Entries()) == 1:
		second = names.Entries()[0].Choice("DFlashDraftModel", "DFlash2DraftModel") == "DFlash2DraftModel"
	default:
		names.Fail("must name DFlashDraftModel or DFlash2DraftModel")
	}
	top.Refuse("quantization_config")
	for _, name := range []string{"sample_from_anchor", "attention_bias", "mlp_bias", "attention_sink_bias"} {
		if key := c.key(name, name); key.Or(false).Flag() {
			key.Fail("is not supported")
		}
	}

	n, attention, mlp := family.ReadSizes(t, family.Usual{HeadDim: 128, Context: checkpoint.MaxContext})
	t.Tensors(dflashTensors)
	c.attention, c.network.Eps, c.network.MLP = attention, n.Eps, mlp
	mustEqual(t.Unexported("hidden_size", "embedding_length"), target.Width)
	mustEqual(t.Folder.Key("vocab_size"), target.Vocab)
	mustEqual(c.inFolder("draft_vocab_size"), target.Vocab)
	mustEqual(c.inFolder("num_target_layers"), target.Layers)
	if key := t.GGUF.Root().Key("tokenizer.ggml.tokens"); key.Has() && len(key.Texts()) != target.Vocab {
		key.Fail("has %d entries, but the model's vocabulary has %d", len(key.Texts()), target.Vocab)
	}

	switch taps := c.inFolder("target_layer_ids"); {
	case speculators || !t.InFolder():
		c.readTaps(c.key("aux_hidden_state_layer_ids", "target_layers"), 1)
	case taps.Has():
		c.readTaps(taps, 0)
	default:
		c.spreadTaps(taps)
	}
	c.readBlock(second)
	if t.InFolder() {
		c.readFolderLayers(speculators)
	} else {
		c.readGGUFLayers(t.GGUF.Key("attention"))
	}
	return c
}

// inFolder finds a key wherever either layout may keep it.
func (c *dflashConfig) inFolder(name string) checkpoint.Setting {
	top := c.Folder.Root()
	return top.Key("dflash_config").Key(name).Else(top.Key(name)).Else(c.Folder.Key(name))
}

func (c *dflashConfig) key(inFolder, inGGUF string) checkpoint.Setting {
	if c.InFolder() {
		return c.inFolder(inFolder)
	}
	return c.GGUF.Key(inGGUF)
}

// mustEqual refuses a size that the drafter states and the target does not have.
func mustEqual(key checkpoint.Setting, target int) {
	if n := key.Or(target).Count(checkpoint.MaxWidth); n != target {
		key.Fail("is %d, but the model that it is to draft for has %d", n, target)
	}
}

// readTaps reads a list of the target's layers, in which the first has the number given.
func (c *dflashConfig) readTaps(key checkpoint.Setting, first int) {
	entries := key.Entries()
	if len(entries) == 0 || len(entries) > checkpoint.MaxLayers {
		key.Fail("must list from 1 to %d of the model's layers", checkpoint.MaxLayers)
	}
	for _, entry := range entries {
		layer := entry.Whole(first, checkpoint.MaxLayers) - first
		if layer >= c.target.Layers {
			key.Fail("has %d, but the model that it is to draft for has %d layers", layer+first, c.target.Layers)
		}
		c.network.Taps = append(c.network.Taps, layer)
	}
}

// spreadTaps gives each of the drafter's layers one of the target's, from its second to its third last.
func (c *dflashConfig) spreadTaps(key checkpoint.Setting) {
	span := c.target.Layers - 4
	if c.Layers == 1 {
		c.network.Taps = []int{c.target.Layers / 2}
		return
	}
	if span < -1 {
		key.Fail("is missing")
	}
	for i := range c.Layers {
		c.network.Taps = append(c.network.Taps, int(math.RoundToEven(1+float64(i*span)/float64(c.Layers-1))))
	}
}

func (c *dflashConfig) readBlock(second bool) {
	mask := c.Top.Key("tokenizer.ggml.mask_token_id")
	if c.InFolder() {
		mask = c.inFolder("mask_token_id")
	}
	c.blockSize = c.key("block_size", "block_size").Or(defaultBlock).Whole(2, maxBlock)
	c.network.EmbeddingScale = c.key("input_embedding_scale", "embedding_scale").Or(1).Positive()
	c.block = Block{
		MaskToken:  int32(mask.Whole(0, c.target.Vocab-1)),
		Multiplier: c.key("output_multiplier", "logit_scale").Or(1).Positive(),
		SoftCap:    c.key("final_logit_softcapping", "final_logit_softcapping").Or(0).Float(0, 1e6),
	}
	if second {
		c.network.ConvTaps = c.key("conv_kernel_size", "conv_kernel_size").Count(checkpoint.MaxTaps)
		c.network.ConvGroup = c.key("conv_group_size", "conv_group_size").Divisor(c.target.Width, "hidden features")
		c.network.SelectorRank = c.key("selector_rank", "selector_rank").Count(checkpoint.MaxWidth)
		c.block.Candidates = c.key("selector_top_k", "selector_top_k").Count(min(maxCandidates, c.target.Vocab))
	}
}

func (c *dflashConfig) readFolderLayers(speculators bool) {
	kinds, unturned := c.inFolder("layer_types").PerLayer(c.Layers), c.inFolder("no_rope_layers").IDs(c.Layers)
	for i := range c.Layers {
		var mask backend.Mask
		sliding := kinds != nil && kinds[i].Choice("full_attention", "sliding_attention") == "sliding_attention"
		if sliding {
			mask.Window = c.inFolder("sliding_window").Count(checkpoint.MaxContext)
		}
		if speculators {
			mask.Ahead = c.inFolder("sliding_window_non_causal").Or(true).Flag()
		} else {
			mask.Ahead = !c.inFolder("is_causal").Else(c.Top.Key("dflash_config.causal")).Or(sliding).Flag()
		}
		c.addLayer(mask, sliding, slices.Contains(unturned, int32(i)))
	}
}

func (c *dflashConfig) readGGUFLayers(keys checkpoint.Setting) {
	slides, turns := keys.Key("sliding_window_pattern").PerLayer(c.Layers), keys.Key("rope_pattern").PerLayer(c.Layers)
	for i := range c.Layers {
		mask := backend.Mask{Window: keys.Key("context_window").Or(0).Whole(0, checkpoint.MaxContext)}
		sliding := slides != nil && slides[i].Flag()
		if sliding {
			mask.Window = keys.Key("sliding_window").Count(checkpoint.MaxContext)
		}
		mask.Ahead = !keys.Key("causal").Or(sliding).Flag()
		c.addLayer(mask, sliding, turns != nil && !turns[i].Flag())
	}
}

func (c *dflashConfig) addLayer(mask backend.Mask, sliding, unturned bool) {
	a := c.attention
	a.QKNorm, a.Mask = true, mask
	if unturned {
		a.Rope = nn.Rope{}
	}
	// In a target without slots, a ring would cost it its cuts at any position.
	if sliding && (recurs(c.target.Plan) || hasOp(c.target.Plan, func(a backend.Attention) bool { return a.Window > 0 })) {
		a.Window = mask.Window
	}
	c.network.Attention = append(c.network.Attention, a)
}
