package nn

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// DFlash guesses a block of tokens in one pass. Each layer attends to the block and to keys and values
// made from some of the target's residual streams. It borrows the target's embedding and head.
type DFlash struct {
	Weights        Weights
	Eps            float32
	Taps           []int       // the target's layers whose outputs it reads
	Attention      []Attention // of each layer
	MLP            MLP
	EmbeddingScale float32
	// DFlash2 only.
	ConvTaps, ConvGroup int
	SelectorRank        int // the width of the draft's hidden row
}

func (d DFlash) source() *source { return newSource(d.Weights, d.Eps, nil) }

func (d DFlash) readsLastLayer(target Decoder) bool { return slices.Contains(d.Taps, target.Layers-1) }

func (d DFlash) context(b Builder, t *trunk) {
	streams := make([]backend.Value, len(d.Taps))
	for i, layer := range d.Taps {
		streams[i] = t.outputs[layer]
	}
	x := b.Norm("enc.output_norm", t.Width, b.Linear("fc", t.Width, b.Concat(streams...)))
	for i := 0; i < len(d.Attention) && b.err == nil; i++ {
		d.Attention[i].Apply(b.Layer(i), x)
	}
}

func (d DFlash) propose(b Builder, t *trunk) (logits, hidden backend.Value) {
	x := b.Scale(d.EmbeddingScale, t.embed(b))
	for i := 0; i < len(d.Attention) && b.err == nil; i++ {
		x = b.Layer(i).residuals(preNorm{}, x, d.filter("attn", d.Attention[i]), d.filter("ffn", d.MLP), false)
	}
	x = b.Norm("output_norm", t.Width, b.Pick(x))
	hidden = backend.None
	if d.SelectorRank > 0 {
		hidden = b.Linear("selector_hidden", d.SelectorRank, x)
	}
	return t.project(b, x), hidden
}

func (d DFlash) filter(name string, inner Block) Block {
	if d.ConvTaps == 0 {
		return inner
	}
	return filtered{inner, name, d.ConvTaps, d.ConvGroup}
}

// filtered puts a dynamic convolution on each side of a block. The block's input corrects both.
type filtered struct {
	inner       Block
	name        string
	taps, group int
}

func (f filtered) Apply(b Builder, x backend.Value) backend.Value {
	width := b.Width(x)
	perSide := f.taps * width / f.group
	corrections := b.Linear(f.name+"_conv_proj", 2*perSide, x)
	base := b.Floats(f.name+"_conv_base", 2, f.taps, width)
	side := func(n int, in backend.Value) backend.Value {
		return b.Emit(backend.DynamicConv{
			In: in, Corrections: corrections, Out: b.NewValue(width),
			Taps: f.taps, Group: f.group, Base: base[n*len(base)/2:][:len(base)/2], Offset: n * perSide,
		})
	}
	return side(1, f.inner.Apply(b, side(0, x)))
}
