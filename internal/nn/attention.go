package nn

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
)

// Attention is grouped-query attention with rotary positions.
type Attention struct {
	Heads, KVHeads, HeadDim int
	Rope                    Rope // the zero value turns nothing
	QKVBias, OutBias        bool
	QKNorm                  bool // each head's query and key are normalised before they are turned
	Gated                   bool // each head's query rows are followed by as many rows of an output gate
	Mask                    backend.Mask
}

// Apply implements Block.
func (a Attention) Apply(b Builder, x backend.Value) backend.Value {
	width, kvWidth := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	var q, gate backend.Value
	var queriesAndGates *backend.Matrix
	if a.Gated {
		queriesAndGates = b.matrix("attn_q", 2*width, b.width(x))
		q = b.multiply(b.alternateRuns(queriesAndGates, a.HeadDim, 0), nil, x)
	} else {
		q = b.affine("attn_q", width, a.QKVBias, x)
	}
	k := b.affine("attn_k", kvWidth, a.QKVBias, x)
	v := b.affine("attn_v", kvWidth, a.QKVBias, x)
	if a.Gated {
		gate = b.multiply(b.alternateRuns(queriesAndGates, a.HeadDim, 1), nil, x)
	}
	if a.QKNorm {
		q = b.norm("attn_q_norm", a.HeadDim, q)
		k = b.norm("attn_k_norm", a.HeadDim, k)
	}
	if freqs, scale := a.Rope.frequencies(), a.Rope.scale(); len(freqs) > 0 {
		q = b.emit(backend.Rotary{In: q, Out: b.newValue(width), HeadDim: a.HeadDim, Freqs: freqs, Scale: scale})
		k = b.emit(backend.Rotary{In: k, Out: b.newValue(kvWidth), HeadDim: a.HeadDim, Freqs: freqs, Scale: scale})
	}
	out := b.emit(backend.Attention{
		Q: q, K: k, V: v, Out: b.newValue(width), Heads: a.Heads, KVHeads: a.KVHeads, HeadDim: a.HeadDim,
		Storage: b.storage, Plane: b.plane(), Mask: a.Mask,
	})
	if a.Gated {
		out = b.gate(backend.Sigmoid, gate, out)
	}
	return b.affine("attn_output", b.width(x), a.OutBias, out)
}

// alternateRuns returns every second run of size rows of m, from run first on.
func (b Builder) alternateRuns(m *backend.Matrix, size, first int) *backend.Matrix {
	key := fmt.Sprintf("%s/%d", m.Name, first)
	if known := b.matrices[key]; known != nil {
		return known
	}
	half := *m
	b.matrices[key] = &half
	half.Rows = m.Rows / 2
	half.RowIndex = make([]int32, half.Rows)
	for i := range half.RowIndex {
		row := int32((i/size*2+first)*size + i%size)
		if m.RowIndex != nil {
			row = m.RowIndex[row]
		}
		half.RowIndex[i] = row
	}
	return &half
}
