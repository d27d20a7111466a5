package model

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// tensor is what package nn reads under one name: a matrix, a layer's experts, the shards of a table,
// or a small tensor held as a float32 matrix.
type tensor struct {
	name  string
	shape []int
	parts []*backend.Matrix // their rows, end to end, are the tensor
	whole string            // the file's name for the one mapped tensor that holds them all, if there is one
}

func matrixBytes(m *backend.Matrix) int64 { return int64(m.Rows) * int64(m.Type.RowBytes(m.Cols)) }

// floatTensor holds values so that each index of the first dimension is a row.
func floatTensor(name string, shape []int, values []float32) tensor {
	data := make([]byte, quant.F32.RowBytes(len(values)))
	quant.Encode(quant.F32, data, values)
	return tensor{name: name, shape: shape, parts: []*backend.Matrix{{
		Name: name, Rows: shape[0], Cols: len(values) / shape[0], Stored: quant.F32, Type: quant.F32, Data: data,
	}}}
}

// joined returns the module in which some files keep a matrix's rows together with those of another
// that has the same input, and how many of the other's come before and after them.
func (c *config) joined(module string) (whole string, before, after int) {
	type pair struct {
		whole, first, second  string
		firstRows, secondRows int
	}
	d, values := c.delta, c.delta.ValueHeads*c.delta.ValueDim
	pairs := []pair{
		{"ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", c.mixture.Hidden, c.mixture.Hidden},
		{"attn_qkv_gate", "attn_qkv", "attn_gate", 2*d.KeyHeads*d.KeyDim + values, values},
		{"ssm_beta_alpha", "ssm_beta", "ssm_alpha", d.ValueHeads, d.ValueHeads},
	}
	if s, i := c.streams, c.attention.Index; s != nil {
		pairs = append(pairs,
			pair{"hc_attn_down_inject", "hc_attn_down", "hc_attn_inject", s.Rank, s.Count},
			pair{"hc_ffn_down_inject", "hc_ffn_down", "hc_ffn_inject", s.Rank, s.Count},
			pair{"indexer.qk_proj", "indexer.q_proj", "indexer.k_proj", i.Heads * i.HeadDim, i.HeadDim})
	}
	for _, p := range pairs {
		switch module {
		case p.first:
			return p.whole, 0, p.secondRows
		case p.second:
			return p.whole, p.firstRows, 0
		}
	}
	return module, 0, 0
}
