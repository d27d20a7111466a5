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
	qkv := b.Linear("attn_qkv", channels, x)
	gate := b.Linear("attn_gate", width, x)
	alpha := b.Linear("ssm_alpha", d.ValueHeads, x)
	beta := b.Linear("ssm_beta", d.ValueHeads, x)
	qkv = b.Emit(backend.Conv{
		In: qkv, Out: b.NewValue(channels), Taps: d.Taps, Kernel: b.Floats("ssm_conv1d.weight", channels, d.Taps), Plane: b.Plane(),
	})
	out := b.Emit(backend.Delta{
		QKV: qkv, Alpha: alpha, Beta: beta, Out: b.NewValue(width),
		KeyHeads: d.KeyHeads, ValueHeads: d.ValueHeads, KeyDim: d.KeyDim, ValueDim: d.ValueDim, Tiled: d.Tiled,
		Decay: b.Floats("ssm_a", d.ValueHeads), AlphaBias: b.Floats("ssm_dt.bias", d.ValueHeads), Plane: b.Plane(),
	})
	out = b.Gate(d.Gate, gate, b.Norm("ssm_norm", d.ValueDim, out))
	return b.Linear("ssm_out", b.Width(x), out)
}
