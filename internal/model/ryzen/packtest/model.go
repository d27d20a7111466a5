// Package packtest writes Ryzen AI packs for tests. It appends one piece after another and computes no
// offset, so that it shares no arithmetic with the importer.
package packtest

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/idem-llm/idem/internal/base/quant"
)

// Tensor is floats by rows. A vector is one row.
type Tensor [][]float32

// Model is a Hugging Face model.
type Model struct {
	Config    map[string]any
	Tensors   map[string]Tensor // by transformers' names; a tied model has no lm_head.weight
	Tokenizer string            // a folder, whose small files go into the pack
}

// Shape describes a random model.
type Shape struct {
	Type                                                  string // qwen2 has biases, and qwen3 per-head norms
	Width, Heads, KVHeads, HeadDim, Hidden, Layers, Vocab int
	Tied                                                  bool
}

// Random returns a seeded model with the tokenizer of a folder.
func (s Shape) Random(tokenizer string) Model {
	m := Model{Tokenizer: tokenizer, Tensors: map[string]Tensor{}, Config: map[string]any{
		"model_type": s.Type, "hidden_size": s.Width, "num_attention_heads": s.Heads, "num_key_value_heads": s.KVHeads,
		"head_dim": s.HeadDim, "intermediate_size": s.Hidden, "num_hidden_layers": s.Layers, "vocab_size": s.Vocab,
		"tie_word_embeddings": s.Tied, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 4096,
	}}
	random := rand.New(rand.NewPCG(1, 2))
	add := func(name string, rows, cols int, mean float32) {
		for range rows {
			row := make([]float32, cols)
			for i := range row {
				row[i] = mean + float32((random.Float32()-random.Float32())/4)
			}
			m.Tensors[name] = append(m.Tensors[name], row)
		}
	}
	add("model.embed_tokens.weight", s.Vocab, s.Width, 0)
	add("model.norm.weight", 1, s.Width, 1)
	if !s.Tied {
		add("lm_head.weight", s.Vocab, s.Width, 0)
	}
	for i := range s.Layers {
		layer, queries, keys := fmt.Sprintf("model.layers.%d.", i), s.Heads*s.HeadDim, s.KVHeads*s.HeadDim
		for j, name := range []string{"q", "k", "v"} {
			rows := []int{queries, keys, keys}[j]
			if add(layer+"self_attn."+name+"_proj.weight", rows, s.Width, 0); s.Type == "qwen2" {
				add(layer+"self_attn."+name+"_proj.bias", 1, rows, 0)
			}
			if s.Type == "qwen3" && name != "v" {
				add(layer+"self_attn."+name+"_norm.weight", 1, s.HeadDim, 1)
			}
		}
		add(layer+"self_attn.o_proj.weight", s.Width, queries, 0)
		add(layer+"mlp.gate_proj.weight", s.Hidden, s.Width, 0)
		add(layer+"mlp.up_proj.weight", s.Hidden, s.Width, 0)
		add(layer+"mlp.down_proj.weight", s.Width, s.Hidden, 0)
		add(layer+"input_layernorm.weight", 1, s.Width, 1)
		add(layer+"post_attention_layernorm.weight", 1, s.Width, 1)
	}
	return m
}

// Group is some weights of a row: each is (code − Zero) · Scale.
type Group struct {
	Codes []byte
	Zero  byte
	Scale float32 // a bfloat16
}

// Row is a quantised row of a matrix.
type Row struct {
	Groups []Group
	Bias   float32
}

func roundToBF16(x float32) float32 { return quant.BF16ToFloat32(quant.Float32ToBF16(x)) }

// quantise does as AMD's tools were seen to: groups of 32 have the zero point 8 and a signed scale, and
// groups of 128 span their least to their greatest weight.
func quantise(weights []float32) Group {
	low, high := min(slices.Min(weights), 0), max(slices.Max(weights), 0)
	g := Group{Zero: 8, Scale: roundToBF16(-high / 8)}
	if len(weights) != 32 {
		g.Scale = roundToBF16((high - low) / 15)
		g.Zero = level(-low, g.Scale, 0)
	} else if -low > high {
		g.Scale = roundToBF16(-low / 8)
	}
	g.Codes = make([]byte, len(weights))
	for i, w := range weights {
		g.Codes[i] = level(w, g.Scale, g.Zero)
	}
	return g
}

func level(w, scale float32, zero byte) byte {
	if scale == 0 {
		return zero
	}
	return byte(min(max(int(w/scale+float32(zero)+0.5), 0), 15))
}

func (t Tensor) quantise(group int, bias Tensor) []Row {
	rows := make([]Row, len(t))
	for i, weights := range t {
		for part := range slices.Chunk(weights, group) {
			rows[i].Groups = append(rows[i].Groups, quantise(part))
		}
		if bias != nil {
			rows[i].Bias = bias[0][i]
		}
	}
	return rows
}

// encode returns the tensor's bytes in a float type.
func (t Tensor) encode(kind quant.Type) []byte {
	values := slices.Concat(t...)
	data := make([]byte, kind.RowBytes(len(values)))
	quant.Encode(kind, data, values)
	return data
}
