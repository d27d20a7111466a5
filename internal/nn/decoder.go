package nn

import "github.com/idem-llm/idem/internal/backend"

// Block is one residual branch of a layer. It emits its linear ops that share an input one after
// another, which lets an executor fuse them.
type Block interface {
	Apply(b Builder, x backend.Value) backend.Value
}

// Decoder is a stack of pre-norm layers between an embedding and a head.
type Decoder struct {
	Vocab, Width, Layers int
	Eps                  float32
	Tied                 bool // the embedding table is also the head
}

// Plan writes the plan of a decoder whose layer i has the blocks that layer(i) returns.
func (d Decoder) Plan(w Weights, layer func(i int) (mixer, ffn Block)) (*backend.Plan, error) {
	b := Builder{draft: &draft{weights: w, eps: d.Eps}}
	table := b.matrix("token_embd", d.Vocab, d.Width)
	x := b.emit(backend.Embed{Out: b.newValue(d.Width), Table: table})
	for i := 0; i < d.Layers && b.err == nil; i++ {
		l := b.layer(i)
		mixer, ffn := layer(i)
		x = l.add(x, mixer.Apply(l, l.norm("attn_norm", d.Width, x)))
		if i == d.Layers-1 {
			// No later op lets one row see another, so the rest runs only for rows that want logits.
			x = l.emit(backend.Pick{In: x, Out: l.newValue(d.Width)})
		}
		x = l.add(x, ffn.Apply(l, l.norm("ffn_norm", d.Width, x)))
	}
	x = b.norm("output_norm", d.Width, x)
	head := table
	if !d.Tied {
		head = b.matrix("output", d.Vocab, d.Width)
	}
	b.plan.Logits = b.multiply(head, nil, x)
	if b.err != nil {
		return nil, b.err
	}
	return &b.plan, nil
}

// MLP is the gated feed-forward block.
type MLP struct{ Hidden int }

// Apply implements Block.
func (m MLP) Apply(b Builder, x backend.Value) backend.Value {
	gate := b.linear("ffn_gate", m.Hidden, x)
	up := b.linear("ffn_up", m.Hidden, x)
	return b.linear("ffn_down", b.width(x), b.gate(backend.SiLU, gate, up))
}
