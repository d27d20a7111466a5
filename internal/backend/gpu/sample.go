package gpu

import (
	"math/rand/v2"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// CheckDevice compares the device with the CPU on a small random model, which has the common ops and weight types.
// Compile makes the same check with a model's own kernels.
func (b *Backend) CheckDevice() error {
	c, err := b.place(samplePlan(), backend.Limits{Rows: 128, Logits: 16, Context: 1024, Drafts: 4})
	if err != nil {
		return err
	}
	return b.check(c)
}

// sampler writes a plan with random weights.
type sampler struct {
	backend.Plan
	random *rand.Rand
}

const sampleWidth = 256

func (s *sampler) value(width int) backend.Value {
	s.Widths = append(s.Widths, width)
	return backend.Value(len(s.Widths) - 1)
}

func (s *sampler) emit(op backend.Op) backend.Value {
	_, out := op.Operands()
	s.Ops = append(s.Ops, op)
	return out
}

func (s *sampler) floats(n int, low, high float32) []float32 {
	floats := make([]float32, n)
	for i := range floats {
		floats[i] = low + (high-low)*s.random.Float32()
	}
	return floats
}

func (s *sampler) matrix(t quant.Type, rows, cols int) *backend.Matrix {
	m := &backend.Matrix{Name: t.String(), Rows: rows, Cols: cols, Stored: t, Type: t, Data: make([]byte, rows*t.RowBytes(cols))}
	quant.Random(t, m.Data, 1./16, s.random)
	return m
}

func (s *sampler) linear(t quant.Type, rows int, x backend.Value) backend.Value {
	return s.emit(backend.Linear{In: x, Out: s.value(rows), Weight: s.matrix(t, rows, s.Widths[x])})
}

// residual adds a block's result, for the normalised x, to x.
func (s *sampler) residual(x backend.Value, block func(backend.Value) backend.Value) backend.Value {
	y := block(s.emit(backend.Norm{In: x, Out: s.value(sampleWidth), Gain: s.floats(sampleWidth, 0.5, 1.5), Eps: 1e-6}))
	return s.emit(backend.Add{A: x, B: y, Out: s.value(sampleWidth)})
}

func (s *sampler) attention(x backend.Value) backend.Value {
	q, k, v := s.linear(quant.Q4_K, 128, x), s.linear(quant.Q4_K, 64, x), s.linear(quant.Q6_K, 64, x)
	q = s.emit(backend.Rotary{In: q, Out: s.value(128), HeadDim: 64, Freqs: []float64{1, 0.1, 0.01}, Scale: 1})
	y := s.emit(backend.Attention{Q: q, K: k, V: v, Out: s.value(128), Heads: 2, KVHeads: 1, HeadDim: 64})
	return s.linear(quant.Q8_0, sampleWidth, y)
}

func (s *sampler) delta(x backend.Value) backend.Value {
	qkv, alpha, beta := s.linear(quant.Q4_0, 128, x), s.linear(quant.BF16, 2, x), s.linear(quant.BF16, 2, x)
	qkv = s.emit(backend.Conv{In: qkv, Out: s.value(128), Taps: 4, Kernel: s.floats(4*128, -1, 1)})
	y := s.emit(backend.Delta{
		QKV: qkv, Alpha: alpha, Beta: beta, Out: s.value(64), KeyHeads: 1, ValueHeads: 2, KeyDim: 32, ValueDim: 32,
		Decay: s.floats(2, -2, -0.1), AlphaBias: s.floats(2, -1, 1),
	})
	return s.linear(quant.Q5_0, sampleWidth, y)
}

func (s *sampler) experts(x backend.Value) backend.Value {
	const count, top, hidden = 4, 2, 32
	routes := s.emit(backend.Route{In: s.linear(quant.F32, count, x), Out: s.value(2 * top), Top: top, Normalise: true})
	op := backend.Experts{In: x, Routes: routes, Out: s.value(top * sampleWidth)}
	for range count {
		op.Experts = append(op.Experts, backend.Expert{
			Gate: s.matrix(quant.IQ4_XS, hidden, sampleWidth), Up: s.matrix(quant.IQ4_XS, hidden, sampleWidth), Down: s.matrix(quant.MXFP4, sampleWidth, hidden),
		})
	}
	return s.emit(backend.Mix{In: s.emit(op), Routes: routes, Out: s.value(sampleWidth)})
}

func samplePlan() *backend.Plan {
	const vocab = 96
	s := &sampler{random: rand.New(rand.NewPCG(3, 4))}
	table := s.matrix(quant.Q8_0, vocab, sampleWidth)
	x := s.emit(backend.Embed{Out: s.value(sampleWidth), Table: table})
	x = s.residual(s.residual(s.residual(x, s.attention), s.delta), s.experts)
	x = s.emit(backend.Pick{In: x, Out: s.value(sampleWidth)})
	s.Logits = s.emit(backend.Linear{In: x, Out: s.value(vocab), Weight: table})
	return &s.Plan
}
