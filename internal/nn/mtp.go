package nn

import "github.com/idem-llm/idem/internal/backend"

// MTP is a multi-token prediction head: one more layer that guesses the token after next from a token
// and the target's normed output one position earlier.
//
// Its row for that pair lies at the token's position, so the planes depend on no token that the target
// has not run. Position 0 has no earlier output, and is hidden.
type MTP struct {
	Weights   Weights
	Eps       float32
	Rotation  *Rotation
	Attention Attention
	FFN       Block
}

func (m MTP) source() *source           { return newSource(m.Weights, m.Eps, m.Rotation) }
func (MTP) readsLastLayer(Decoder) bool { return true }

func (m MTP) context(b Builder, t *trunk) {
	m.layer(b, t, t.embedded, b.emit(backend.Shift{In: t.normed, Out: b.newValue(t.Width), Plane: b.plane()}))
}

func (m MTP) propose(b Builder, t *trunk) (logits, hidden backend.Value) {
	hidden = m.layer(b, t, t.embed(b), b.emit(backend.Recall{Out: b.newValue(t.Width), Plane: b.plane()}))
	return t.project(b, hidden), hidden
}

func (m MTP) layer(b Builder, t *trunk, token, earlier backend.Value) backend.Value {
	l := b.layer(t.Layers)
	pair := l.concat(l.norm("nextn.enorm", t.Width, token), l.norm("nextn.hnorm", t.Width, earlier))
	m.Attention.Mask.First = 1
	x := l.residuals(preNorm{}, l.linear("nextn.eh_proj", t.Width, pair), m.Attention, m.FFN, true)
	return l.norm("nextn.shared_head_norm", t.Width, x)
}
