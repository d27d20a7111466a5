package nn

import "github.com/idem-llm/idem/internal/backend"

// MLP is the gated feed-forward block.
type MLP struct {
	Hidden int
	Clamp  float32 // as in backend.Gate
}

// Apply implements Block.
func (m MLP) Apply(b Builder, x backend.Value) backend.Value { return m.apply(b, "", x) }

func (m MLP) apply(b Builder, suffix string, x backend.Value) backend.Value {
	gate := b.linear("ffn_gate"+suffix, m.Hidden, x)
	up := b.linear("ffn_up"+suffix, m.Hidden, x)
	hidden := b.emit(backend.Gate{Gate: gate, In: up, Out: b.newValue(b.width(up)), Activation: backend.SiLU, Clamp: m.Clamp})
	return b.linear("ffn_down"+suffix, b.width(x), hidden)
}

// Mixture is a feed-forward block that runs each row through the Top best of its experts.
type Mixture struct {
	Experts, Top int
	Hidden       int  // of each expert
	Normalise    bool // the chosen experts' weights are divided by their sum
	Shared       int  // the hidden width of one more expert that every row takes, or 0
}

// Apply implements Block.
func (m Mixture) Apply(b Builder, x backend.Value) backend.Value {
	scores := b.linear("ffn_gate_inp", m.Experts, x)
	if m.Shared == 0 {
		return m.route(b, scores, x)
	}
	gate := b.linear("ffn_gate_inp_shexp", 1, x)
	shared := MLP{Hidden: m.Shared}.apply(b, "_shexp", x)
	return b.add(m.route(b, scores, x), b.gate(backend.Sigmoid, gate, shared))
}

func (m Mixture) route(b Builder, scores, x backend.Value) backend.Value {
	width := b.width(x)
	gates, ups := b.stack("ffn_gate_exps", m.Experts, m.Hidden, width), b.stack("ffn_up_exps", m.Experts, m.Hidden, width)
	downs := b.stack("ffn_down_exps", m.Experts, width, m.Hidden)
	if b.err != nil {
		return x
	}
	experts := make([]backend.Expert, m.Experts)
	for i := range experts {
		experts[i] = backend.Expert{Gate: gates[i], Up: ups[i], Down: downs[i]}
	}
	routes := b.emit(backend.Route{In: scores, Out: b.newValue(2 * m.Top), Top: m.Top, Normalise: m.Normalise})
	results := b.emit(backend.Experts{In: x, Routes: routes, Out: b.newValue(m.Top * width), Experts: experts})
	return b.emit(backend.Mix{In: results, Routes: routes, Out: b.newValue(width)})
}
