package nn

import "github.com/idem-llm/idem/internal/backend"

// Block is one residual branch of a layer. It emits its linear ops that share an input one after
// another, which lets an executor fuse them.
type Block interface {
	Apply(b Builder, x backend.Value) backend.Value
}

// Layers returns the blocks of layer i.
type Layers func(i int) (mixer, ffn Block)

// Decoder is a stack of pre-norm layers between an embedding and a head.
type Decoder struct {
	Vocab, Width, Layers int
	Eps                  float32
	Tied                 bool            // the embedding table is also the head
	Storage              backend.Storage // of all keys and values, a drafter's too
}

// Plan writes the decoder's plan, and that of a drafter unless it is nil.
func (d Decoder) Plan(w Weights, layers Layers, drafter Drafter) (*backend.Plan, error) {
	b := Builder{writing: &writing{storage: d.Storage}, source: newSource(w, d.Eps)}
	t := d.write(b, layers, drafter != nil && drafter.readsLastLayer(d))
	b.plan.Logits = t.logits
	if drafter != nil && b.err == nil {
		b.attach(drafter, t)
	}
	if b.err != nil {
		return nil, b.err
	}
	return &b.plan, nil
}

// trunk is a decoder that has been written.
type trunk struct {
	Decoder
	table, head              *backend.Matrix
	streams                  []backend.Value // after each layer
	embedded, normed, logits backend.Value
}

// write emits the decoder. With everyRow, only the head is left to the rows that want logits.
func (d Decoder) write(b Builder, layers Layers, everyRow bool) *trunk {
	t := &trunk{Decoder: d, table: b.matrix("token_embd", d.Vocab, d.Width)}
	t.embedded = t.embed(b)
	x := t.embedded
	for i := 0; i < d.Layers && b.err == nil; i++ {
		mixer, ffn := layers(i)
		x = b.layer(i).residuals(x, mixer, ffn, i == d.Layers-1 && !everyRow)
		t.streams = append(t.streams, x)
	}
	t.normed = b.norm("output_norm", d.Width, x)
	if x = t.normed; everyRow {
		x = b.pick(x)
	}
	if t.head = t.table; !d.Tied {
		t.head = b.matrix("output", d.Vocab, d.Width)
	}
	t.logits = b.multiply(t.head, nil, x)
	return t
}

func (t *trunk) embed(b Builder) backend.Value {
	return b.emit(backend.Embed{Out: b.newValue(t.Width), Table: t.table})
}

// residuals emits one layer. After the last mixer no op lets one row see another, so with pick the
// rest runs only for rows that want logits.
func (b Builder) residuals(x backend.Value, mixer, ffn Block, pick bool) backend.Value {
	if x = b.add(x, mixer.Apply(b, b.norm("attn_norm", b.width(x), x))); pick {
		x = b.pick(x)
	}
	return b.add(x, ffn.Apply(b, b.norm("ffn_norm", b.width(x), x)))
}

// MLP is the gated feed-forward block.
type MLP struct{ Hidden int }

// Apply implements Block.
func (m MLP) Apply(b Builder, x backend.Value) backend.Value {
	gate := b.linear("ffn_gate", m.Hidden, x)
	up := b.linear("ffn_up", m.Hidden, x)
	return b.linear("ffn_down", b.width(x), b.gate(backend.SiLU, gate, up))
}
