package nn

import (
	"cmp"

	"github.com/idem-llm/idem/internal/backend"
)

// Encoder writes the plan of a network whose rows all see each other. All its work is in entries. Their
// layers take turns with one plane, so a page holds the keys and values of a single layer.
type Encoder struct {
	main  Builder
	store backend.Store
}

// NewEncoder begins a plan. Eps is that of its norms.
func NewEncoder(w Weights, heads, headDim int, eps float32) *Encoder {
	b := Builder{writing: newWriting(backend.StoreF16), source: newSource(w, eps, nil)}
	e := &Encoder{b, backend.Store{K: b.Input(heads * headDim), V: b.Input(heads * headDim), KVHeads: heads, HeadDim: headDim, Plane: 1}}
	b.Emit(e.store)
	b.plan.Logits = backend.None
	return e
}

// Entry adds one. Write returns its results.
func (e *Encoder) Entry(name string, write func(b Builder) []backend.Value) {
	if e.main.err != nil {
		return
	}
	b := Builder{writing: newWriting(backend.StoreF16), source: e.main.source}
	b.plan.Logits, b.plan.Results = backend.None, write(b)
	e.main.plan.Entries, e.main.err = append(e.main.plan.Entries, backend.Entry{Name: name, Plan: b.plan}), cmp.Or(e.main.err, b.err)
}

// Plan returns what has been written, or the first error.
func (e *Encoder) Plan() (*backend.Plan, error) {
	if e.main.err != nil {
		return nil, e.main.err
	}
	return &e.main.plan, nil
}

// Store keeps keys and values for the passes that follow.
func (e *Encoder) Store(b Builder, k, v backend.Value) {
	op := e.store
	op.K, op.V = k, v
	b.Emit(op)
}

// Attend is unmasked attention within each run. If k and v are None, it is over all that Store has kept of the sequence.
func (e *Encoder) Attend(b Builder, q, k, v backend.Value) backend.Value {
	s := e.store
	return b.Emit(backend.Attention{
		Q: q, K: k, V: v, Out: b.NewValue(b.Width(q)), Heads: s.KVHeads, KVHeads: s.KVHeads, HeadDim: s.HeadDim, Plane: s.Plane, Mask: backend.Mask{Ahead: true},
	})
}

// Input returns a value whose rows come with the batch.
func (b Builder) Input(width int) backend.Value {
	v := b.NewValue(width)
	b.plan.Inputs = append(b.plan.Inputs, v)
	return v
}

// LayerNorm normalises each run of size columns, with name.weight and name.bias.
func (b Builder) LayerNorm(name string, size int, x backend.Value) backend.Value {
	return b.Emit(backend.LayerNorm{
		In: x, Out: b.NewValue(b.Width(x)), Gain: b.Floats(name+".weight", size), Bias: b.Floats(name+".bias", size), Eps: b.eps,
	})
}

// GELU is by the error function, or by its approximation with tanh.
func (b Builder) GELU(tanh bool, x backend.Value) backend.Value {
	return b.Emit(backend.GELU{In: x, Out: b.NewValue(b.Width(x)), Tanh: tanh})
}
