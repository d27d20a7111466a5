package nn

import "github.com/idem-llm/idem/internal/backend"

// GatedDelta is the Gated DeltaNet mixer: a short convolution, then a recurrence of fixed size.
type GatedDelta struct {
	KeyHeads, ValueHeads, KeyDim, ValueDim int
	Taps                                   int
	Tiled                                  bool               // as in backend.Delta
	Gate                                   backend.Activation // on the output
}

// Apply implements Block.
func (d GatedDelta) Apply(b Builder, x backend.Value) backend.Value {
	width := d.ValueHeads * d.ValueDim
	channels := 2*d.KeyHeads*d.KeyDim + width
	qkv := b.linear("attn_qkv", channels, x)
	gate := b.linear("attn_gate", width, x)
	alpha := b.linear("ssm_alpha", d.ValueHeads, x)
	beta := b.linear("ssm_beta", d.ValueHeads, x)
	qkv = b.emit(backend.Conv{
		In: qkv, Out: b.newValue(channels), Taps: d.Taps, Kernel: b.floats("ssm_conv1d.weight", channels, d.Taps), Plane: b.plane(),
	})
	out := b.emit(backend.Delta{
		QKV: qkv, Alpha: alpha, Beta: beta, Out: b.newValue(width),
		KeyHeads: d.KeyHeads, ValueHeads: d.ValueHeads, KeyDim: d.KeyDim, ValueDim: d.ValueDim, Tiled: d.Tiled,
		Decay: b.floats("ssm_a", d.ValueHeads), AlphaBias: b.floats("ssm_dt.bias", d.ValueHeads), Plane: b.plane(),
	})
	out = b.gate(d.Gate, gate, b.norm("ssm_norm", d.ValueDim, out))
	return b.linear("ssm_out", b.width(x), out)
}
