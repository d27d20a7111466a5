package model

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/model/nn"
)

// flashNext is the hybrid mixture with several residual streams, sparse attention and an n-gram table.
var flashNext = family{
	name: "flash-next",
	folder: folderTraits{
		modelType: "qwen4_exp", headDim: 256, gainsLessOne: true, sigmoidGate: true,
		layerTypes: map[string]bool{"linear_attention": false, "qwen_sparse_attention": true, "indexed_attention": true},
		modules: map[string]string{
			"hc_attn_norm":    "attn_hyper_connection.hc_norm",
			"hc_attn_down":    "attn_hyper_connection.input_mix_weight_down",
			"hc_attn_up":      "attn_hyper_connection.input_mix_weight_up",
			"hc_attn_inject":  "attn_hyper_connection.block_inject_weight",
			"hc_ffn_norm":     "mlp_hyper_connection.hc_norm",
			"hc_ffn_down":     "mlp_hyper_connection.input_mix_weight_down",
			"hc_ffn_up":       "mlp_hyper_connection.input_mix_weight_up",
			"hc_ffn_inject":   "mlp_hyper_connection.block_inject_weight",
			"output_hc_norm":  "hyper_connection_mixer.hc_norm",
			"output_hc_down":  "hyper_connection_mixer.input_mix_weight_down",
			"output_hc_up":    "hyper_connection_mixer.input_mix_weight_up",
			"indexer.qk_proj": "self_attn.indexer.index_qk_proj",
			"indexer.q_norm":  "self_attn.indexer.q_layernorm",
			"indexer.k_norm":  "self_attn.indexer.k_layernorm",
			"ple_key":         "ple.key_proj",
			"ple_value":       "ple.value_proj",
			"ple_norm_key":    "ple.norm_key",
			"ple_norm_query":  "ple.norm_query",
			"ple_norm_conv":   "ple.norm_conv",
			"ple_conv1d":      "ple.conv1d",
			ngramTable:        "ple.ple_embedding.ngram_embedding",
			"ple_multipliers": "ple.ple_embedding.layer_multipliers",
			"ple_sizes":       "ple.ple_embedding.ngram_heads_vocab_sizes",
			"ple_offsets":     "ple.ple_embedding.ngram_heads_offsets",
		},
	},
	gguf:      ggufTraits{architecture: "qwen4exp"},
	hybrid:    true,
	mixture:   true,
	fullEvery: 4,
	extras:    []extra{experts, {readFolderFlashNext, readGGUFFlashNext, writeFlashNext}},
	sampling:  qwen35.sampling,
	layers:    qwen35.layers,
}

const (
	ngramTable   = "per_layer_token_embd"
	maxStreams   = 1 << 6
	maxNGram     = 1 << 3
	maxTableRows = math.MaxInt32
)

func readFolderFlashNext(c *config, f fields) {
	c.streams = &nn.Streams{Count: f.or(4).whole("hc_count", 2, maxStreams), Rank: f.or(320).count("hc_lowrank", maxWidth)}
	c.decoder.Residual = c.streams
	f.or(1).count("indexer_kv_heads", 1)
	c.readIndex(f, "indexer_n_heads", "indexer_head_dim", "indexer_budget", f.whole("indexer_compress_ratio", 2, backend.PageTokens))
	g := c.readNGramLayer(f, "ple_layer_ids", 1)
	if g == nil {
		return
	}
	size := f.or(3).whole("ngram_size", 2, maxNGram)
	heads, width := (size-1)*f.or(8).count("heads_per_ngram", maxHeads), f.or(c.decoder.Width).count("ple_embed_dim", maxWidth)
	if g.HeadDim = width / heads; width%heads != 0 {
		f.fail("ple_embed_dim", "is %d, which the %d n-gram heads do not divide", width, heads)
	}
	g.Taps = f.or(4).whole("ple_conv_kernel_size", 2, maxTaps)
	if ends := f.tokens("eos_token_id", c.decoder.Vocab); len(ends) > 0 {
		g.End = ends[0]
	} else {
		f.fail("eos_token_id", "is missing")
	}
	g.Multipliers, g.Sizes, g.Offsets = make([]int64, size), make([]int64, heads), make([]int64, heads) // for readHashes to fill
}

// readHashes reads the numbers of the n-gram hash, which a folder keeps as tensors.
func (f *folderFormat) readHashes(g *nn.NGrams) error {
	for i, numbers := range [][]int64{g.Multipliers, g.Sizes, g.Offsets} {
		name := f.storedName(fmt.Sprintf("blk.%d.ple_%s", g.Layer, []string{"multipliers", "sizes", "offsets"}[i]))
		a, err := f.file.Array(name)
		if err != nil {
			return tensorError(name, err)
		}
		if a.Dtype != safetensors.I64 {
			return fmt.Errorf("tensor %s is %s, but must be %s", name, a.Dtype, safetensors.I64)
		}
		if err := checkShape(name, a.Shape, []int{len(numbers)}); err != nil {
			return err
		}
		if _, err := binary.Decode(a.Data, binary.LittleEndian, numbers); err != nil {
			return err
		}
		f.settings = append(f.settings, name)
	}
	return checkHashes(g)
}

// A folder keeps the columns of the MTP head's projection in two tensors.
const mtpTokenHalf, mtpHiddenHalf = "mtp.fc_embedding.weight", "mtp.fc_hidden.weight"

func (f folderFormat) mtpHalves(rows, cols int) (storedMatrices, error) {
	left, err := plainMatrices(f.file, mtpTokenHalf, 1, rows, cols/2)
	if err != nil {
		return left, err
	}
	right, err := plainMatrices(f.file, mtpHiddenHalf, 1, rows, cols/2)
	if err == nil && left.Stored != right.Stored {
		err = fmt.Errorf("tensor %s is %v, but %s is %v", left.Name, left.Stored, right.Name, right.Stored)
	}
	both := left
	both.Cols, both.tensors = cols, []string{left.Name, right.Name}
	both.Assemble = func(dst []byte, row int) { copy(dst[copy(dst, left.StoredRow(row, nil)):], right.StoredRow(row, nil)) }
	both.Release = func(part []byte) {
		left.Release(part)
		right.Release(right.Data)
	}
	return both, err
}

func checkHashes(g *nn.NGrams) error {
	for head, size := range g.Sizes {
		if offset := g.Offsets[head]; size < 1 || offset < 0 || size > maxTableRows-offset {
			return fmt.Errorf("n-gram head %d has %d rows from row %d on, which no table holds", head, size, offset)
		}
	}
	return nil
}

func readGGUFFlashNext(c *config, f fields, _ []string) {
	const ratios = "attention.compress_ratios"
	c.delta.Gate = backend.Sigmoid
	c.streams = &nn.Streams{Count: f.whole("hyper_connection.count", 2, maxStreams), Rank: f.count("hyper_connection.low_rank", maxWidth)}
	c.decoder.Residual = c.streams
	block := 0
	for i, entry := range f.eachLayer(ratios, f.count("block_count", maxLayers))[:c.decoder.Layers] {
		if c.full[i] && block == 0 {
			block = entry.whole(ratios, 2, backend.PageTokens)
		} else if c.full[i] {
			entry.whole(ratios, block, block)
		}
	}
	c.readIndex(f.under("attention.indexer"), "head_count", "key_length", "top_k", max(block, 1))
	g := c.readNGramLayer(f, "ple.layers", 0)
	if g == nil {
		return
	}
	g.HeadDim = f.count("embedding_length_per_layer_input", maxHeadDim)
	f = f.under("ple")
	size := f.whole("ngram_size", 2, maxNGram)
	heads := (size - 1) * f.count("heads_per_ngram", maxHeads)
	g.Taps, g.End = f.whole("conv_kernel", 2, maxTaps), int32(f.whole("eos_token_id", 0, maxWidth))
	g.Multipliers, g.Sizes, g.Offsets = f.integers("layer_multipliers", size), f.integers("head_vocab_sizes", heads), f.integers("head_offsets", heads)
	if err := checkHashes(g); err != nil {
		f.fail("head_vocab_sizes", "is wrong: %v", err)
	}
}

func (c *config) readIndex(f fields, heads, headDim, budget string, block int) {
	positions := f.count(budget, maxContext)
	if positions%block != 0 {
		f.fail(budget, "is %d, which is not whole blocks of %d", positions, block)
	}
	c.attention.Index = &nn.Index{
		Heads: f.count(heads, maxHeads), HeadDim: f.whole(headDim, c.attention.Rope.Dim, maxHeadDim), Block: block, Top: positions / block,
	}
}

// readNGramLayer reads a list of layers in which the first has the number given. It returns nil for an empty one.
func (c *config) readNGramLayer(f fields, key string, first int) *nn.NGrams {
	layers := f.entries(key)
	if len(layers) > 1 {
		f.fail(key, "lists %d layers, but only one n-gram table is supported", len(layers))
	}
	if len(layers) > 0 {
		c.streams.NGrams = &nn.NGrams{Layer: layers[0].whole(key, first, first+c.decoder.Layers-1) - first}
	}
	return c.streams.NGrams
}

func writeFlashNext(c *config, w keyWriter, blocks int) error {
	if c.delta.Gate != backend.Sigmoid {
		return errors.New("a GGUF of a flash-next model cannot hold an output_gate_type other than sigmoid")
	}
	s, index := c.streams, c.attention.Index
	w.set("hyper_connection.count", s.Count)
	w.set("hyper_connection.low_rank", s.Rank)
	w.set("attention.indexer.head_count", index.Heads)
	w.set("attention.indexer.key_length", index.HeadDim)
	w.set("attention.indexer.top_k", index.Top*index.Block)
	ratios := make([]int32, blocks)
	for i := range ratios {
		if i >= len(c.full) || c.full[i] { // the MTP head's block has attention
			ratios[i] = int32(index.Block)
		}
	}
	w.set("attention.compress_ratios", ratios)
	if g := s.NGrams; g != nil {
		w.set("embedding_length_per_layer_input", g.HeadDim)
		w.set("ple.layers", []int32{int32(g.Layer)})
		w.set("ple.ngram_size", len(g.Multipliers))
		w.set("ple.heads_per_ngram", len(g.Sizes)/(len(g.Multipliers)-1))
		w.set("ple.conv_kernel", g.Taps)
		w.set("ple.eos_token_id", int(g.End))
		w.set("ple.layer_multipliers", g.Multipliers)
		w.set("ple.head_offsets", g.Offsets)
		w.set("ple.head_vocab_sizes", g.Sizes)
	}
	return nil
}
