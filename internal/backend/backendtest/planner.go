package cpu

import (
	"math/rand/v2"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

const testVocab = 75

// planner writes plans with random weights.
type planner struct {
	backend.Plan
	random *rand.Rand
	types  []quant.Type // taken in turn by the matrices
	count  int
}

func (p *planner) value(width int) backend.Value {
	p.Widths = append(p.Widths, width)
	return backend.Value(len(p.Widths) - 1)
}

func (p *planner) add(op backend.Op) backend.Value {
	p.Ops = append(p.Ops, op)
	_, out := op.Operands()
	return out
}

func (p *planner) like(v backend.Value) backend.Value { return p.value(p.Widths[v]) }

// uniform has the same bits on every machine, unlike a normal distribution.
func (p *planner) uniform(n int, middle, reach float32) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = middle + float32(float32(p.random.IntN(2001)-1000)/1000*reach)
	}
	return x
}

func (p *planner) matrix(rows, cols int) *backend.Matrix {
	t := p.types[p.count%len(p.types)]
	p.count++
	if cols%t.BlockSize() != 0 {
		t = quant.F16
	}
	data := make([]byte, rows*t.RowBytes(cols))
	if t.CanEncode() {
		quant.Encode(t, data, p.uniform(rows*cols, 0, 0.2))
	} else {
		quant.Random(t, data, 0.1, p.random)
	}
	return &backend.Matrix{Name: "test", Rows: rows, Cols: cols, Stored: t, Type: t, Data: data}
}

func (p *planner) linear(in backend.Value, width int) backend.Value {
	return p.add(backend.Linear{In: in, Out: p.value(width), Weight: p.matrix(width, p.Widths[in])})
}

func (p *planner) norm(in backend.Value, width int) backend.Value {
	return p.add(backend.Norm{In: in, Out: p.like(in), Gain: p.uniform(width, 1, 0.3), Eps: 1e-6})
}

func (p *planner) residual(x, change backend.Value) backend.Value {
	change = p.linear(change, p.Widths[x])
	return p.add(backend.Add{A: x, B: change, Out: p.like(x)})
}

func (p *planner) gate(gate, in backend.Value, a backend.Activation) backend.Value {
	return p.add(backend.Gate{Gate: gate, In: in, Out: p.like(in), Activation: a})
}

// shape holds the sizes that decide which paths a plan takes.
type shape struct{ width, heads, kvHeads, headDim, pairs, keyDim, valueDim, taps int }

func (p *planner) attention(x backend.Value, s shape) backend.Value {
	h, wide, narrow := p.norm(x, s.width), s.heads*s.headDim, s.kvHeads*s.headDim
	q, k, gate := p.linear(h, wide), p.linear(h, narrow), p.linear(h, wide)
	v := p.add(backend.Linear{In: h, Out: p.value(narrow), Weight: p.matrix(narrow, s.width), Bias: p.uniform(narrow, 0, 1)})
	freqs := []float64{1}
	for len(freqs) < s.pairs {
		freqs = append(freqs, freqs[len(freqs)-1]*0.6)
	}
	turn := func(v backend.Value) backend.Value {
		v = p.norm(v, s.headDim)
		return p.add(backend.Rotary{In: v, Out: p.like(v), HeadDim: s.headDim, Freqs: freqs, Scale: 1.1})
	}
	q, k = turn(q), turn(k)
	a := p.add(backend.Attention{Q: q, K: k, V: v, Out: p.like(q), Heads: s.heads, KVHeads: s.kvHeads, HeadDim: s.headDim})
	return p.residual(x, p.gate(gate, a, backend.Sigmoid))
}

func (p *planner) delta(x backend.Value, s shape) backend.Value {
	const heads = 2
	h, channels := p.norm(x, s.width), 2*s.keyDim+heads*s.valueDim
	qkv, alpha, beta := p.linear(h, channels), p.linear(h, heads), p.linear(h, heads)
	qkv = p.add(backend.Conv{In: qkv, Out: p.like(qkv), Taps: s.taps, Kernel: p.uniform(channels*s.taps, 0, 1)})
	return p.residual(x, p.add(backend.Delta{
		QKV: qkv, Alpha: alpha, Beta: beta, Out: p.value(heads * s.valueDim),
		KeyHeads: 1, ValueHeads: heads, KeyDim: s.keyDim, ValueDim: s.valueDim,
		Decay: p.uniform(heads, -0.02, 0.01), AlphaBias: p.uniform(heads, -1, 1),
	}))
}

func randomPlan(s shape, types ...quant.Type) *backend.Plan {
	p := &planner{random: rand.New(rand.NewPCG(uint64(s.width), 1)), types: types}
	table := p.matrix(testVocab, s.width)
	x := p.add(backend.Embed{Out: p.value(s.width), Table: table})
	x = p.attention(p.delta(x, s), s)
	x = p.add(backend.Pick{In: x, Out: p.like(x)})
	h := p.norm(x, s.width)
	gate, up := p.linear(h, 256), p.linear(h, 256)
	x = p.norm(p.residual(x, p.gate(gate, up, backend.SiLU)), s.width)
	p.Logits = p.add(backend.Linear{In: x, Out: p.value(testVocab), Weight: table})
	return &p.Plan
}
