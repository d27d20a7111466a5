package backendtest

import (
	"math/rand/v2"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

const (
	testStreams = 3
	testEnd     = 7 // frequent enough among Vocab tokens
)

// shape holds the sizes that decide which paths a plan takes.
type shape struct{ width, heads, kvHeads, headDim, pairs, keyDim, valueDim, taps int }

var (
	smallShape = shape{width: 96, heads: 2, kvHeads: 1, headDim: 32, pairs: 16, keyDim: 16, valueDim: 32, taps: 4}
	oddShape   = shape{width: 50, heads: 6, kvHeads: 2, headDim: 70, pairs: 19, keyDim: 11, valueDim: 39, taps: 3}
	wideShape  = shape{width: 32, heads: 1, kvHeads: 1, headDim: 16, pairs: 4, keyDim: 128, valueDim: 96, taps: 4}
)

// HybridPlan has a delta rule, attention and a gated MLP.
func HybridPlan(types ...quant.Type) *backend.Plan { return randomPlan(smallShape, types...) }

func (p *Planner) attention(x backend.Value, s shape) backend.Value {
	h, wide, narrow := p.Norm(x, s.width), s.heads*s.headDim, s.kvHeads*s.headDim
	q, k, gate := p.Linear(h, wide), p.Linear(h, narrow), p.Linear(h, wide)
	v := p.Add(backend.Linear{In: h, Out: p.Value(narrow), Weight: p.Matrix(narrow, s.width), Bias: p.Uniform(narrow, 0, 1)})
	freqs := []float64{1}
	for len(freqs) < s.pairs {
		freqs = append(freqs, freqs[len(freqs)-1]*0.6)
	}
	turn := func(v backend.Value) backend.Value {
		v = p.Norm(v, s.headDim)
		return p.Add(backend.Rotary{In: v, Out: p.Like(v), HeadDim: s.headDim, Freqs: freqs, Scale: 1.1})
	}
	q, k = turn(q), turn(k)
	a := p.Add(backend.Attention{Q: q, K: k, V: v, Out: p.Like(q), Heads: s.heads, KVHeads: s.kvHeads, HeadDim: s.headDim})
	return p.residual(x, p.gate(gate, a, backend.Sigmoid))
}

func (p *Planner) delta(x backend.Value, s shape, tiled bool) backend.Value {
	keyHeads, heads := s.kvHeads, 2*s.kvHeads
	h, channels := p.Norm(x, s.width), 2*keyHeads*s.keyDim+heads*s.valueDim
	qkv, alpha, beta := p.Linear(h, channels), p.Linear(h, heads), p.Linear(h, heads)
	qkv = p.Add(backend.Conv{In: qkv, Out: p.Like(qkv), Taps: s.taps, Kernel: p.Uniform(channels*s.taps, 0, 1)})
	return p.residual(x, p.Add(backend.Delta{
		QKV: qkv, Alpha: alpha, Beta: beta, Out: p.Value(heads * s.valueDim),
		KeyHeads: keyHeads, ValueHeads: heads, KeyDim: s.keyDim, ValueDim: s.valueDim,
		Decay: p.Uniform(heads, -0.02, 0.01), AlphaBias: p.Uniform(heads, -1, 1), Tiled: tiled,
	}))
}

func randomPlan(s shape, types ...quant.Type) *backend.Plan {
	p := &Planner{random: rand.New(rand.NewPCG(uint64(s.width), 1)), types: types}
	table := p.Matrix(Vocab, s.width)
	x := p.Add(backend.Embed{Out: p.Value(s.width), Table: table})
	x = p.attention(p.delta(x, s, false), s)
	if s.kvHeads > 1 {
		x = p.delta(x, s, true)
	}
	x = p.Add(backend.Pick{In: x, Out: p.Like(x)})
	h := p.Norm(x, s.width)
	gate, up := p.Linear(h, 96), p.Linear(h, 96)
	x = p.Norm(p.residual(x, p.gate(gate, up, backend.SiLU)), s.width)
	p.Logits = p.Add(backend.Linear{In: x, Out: p.Value(Vocab), Weight: table})
	return &p.Plan
}

// rotatedPlan has Hadamard transforms, scaled matrices and clamps. Its width is a multiple of 64.
func rotatedPlan(width int, types ...quant.Type) *backend.Plan {
	p := NewPlanner(types...)
	table := scaled(p.Matrix(Vocab, width), 3)
	x := p.Add(backend.Embed{Out: p.Value(width), Table: table})
	x = p.Add(backend.Hadamard{In: x, Out: p.Like(x), Block: 64, Signs: p.signs(width), SignsLast: true})
	x = p.Add(backend.Hadamard{In: x, Out: p.Like(x), Block: 8})
	var columns []int32
	for _, run := range p.random.Perm(width / 4) {
		columns = append(columns, int32(4*run), int32(4*run+1), int32(4*run+2), int32(4*run+3))
	}
	x = p.Add(backend.Hadamard{In: x, Out: p.Like(x), Block: 32, Columns: columns, Signs: p.signs(width)})
	for _, rotated := range []bool{false, true} {
		h := p.Norm(x, width)
		gate, up := p.Multiply(h, scaled(p.Matrix(256, width), 1.7)), p.Multiply(h, scaled(p.Matrix(256, width), 0.9))
		h = p.Add(backend.Gate{Gate: gate, In: up, Out: p.Like(up), Clamp: 0.8})
		if rotated {
			h = p.Add(backend.Hadamard{In: h, Out: p.Like(h), Block: 256, Signs: p.signs(256)})
		}
		h = p.Add(backend.Linear{In: h, Out: p.Like(x), Weight: scaled(p.Matrix(width, 256), 0.6), Bias: p.Uniform(width, 0, 1)})
		x = p.Add(backend.Add{A: x, B: h, Out: p.Like(x)})
	}
	return p.Finish(p.Add(backend.Pick{In: x, Out: p.Like(x)}), table)
}

// StreamsPlan has a residual of several streams, and an n-gram embedding.
func StreamsPlan(width int, types ...quant.Type) *backend.Plan {
	p, wide := NewPlanner(types...), testStreams*width
	e := p.Add(backend.Embed{Out: p.Value(width), Table: scaled(p.Matrix(Vocab, width), 4)})
	x := p.Add(backend.Concat{In: slices.Repeat([]backend.Value{e}, testStreams), Out: p.Value(wide)})
	norm := func(v backend.Value) backend.Value {
		return p.Add(backend.Norm{In: v, Out: p.Like(v), Gain: p.Uniform(wide, 1, 0.3), Streams: testStreams, Eps: 1e-6})
	}
	grams := p.Add(backend.NGram{
		Out: p.Value(6 * 32), Table: []*backend.Matrix{p.Matrix(40, 32), scaled(p.Matrix(1, 32), 2), p.Matrix(59, 32)},
		Multipliers: []int64{23703573157769, 1<<62 + 12345, 8052911324071, 977}, End: testEnd,
		Sizes: []int64{11, 13, 17, 19, 23, 17}, Offsets: []int64{0, 11, 24, 41, 60, 83},
	})
	affinity := p.Add(backend.Affinity{A: norm(p.Linear(grams, wide)), B: norm(x), Out: p.Value(testStreams)})
	z := norm(p.Add(backend.Gate{Gate: affinity, In: p.Linear(grams, wide), Out: p.Like(x), Activation: backend.Sigmoid, Clamp: 0.3}))
	z = p.Add(backend.Conv{In: z, Out: p.Like(z), Taps: 4, Skip: 2, Kernel: p.Uniform(4*wide, 0, 1)})
	x = p.Add(backend.Add{A: x, B: z, Out: p.Like(x)})
	x = norm(p.Add(backend.Pick{In: x, Out: p.Like(x)}))
	low := p.Linear(x, 13)
	x = p.gate(p.Linear(p.Add(backend.Activate{In: low, Out: p.Like(low)}), wide), x, backend.SiLU)
	x = p.gate(p.Linear(x, testStreams), x, backend.SiLU)
	return p.Finish(p.Add(backend.Mean{In: x, Out: p.Value(width)}), p.Matrix(Vocab, width))
}

// Router has pairs of equal rows, so that scores tie, and weights that BF16 can hold.
func (p *Planner) Router(experts, width int) *backend.Matrix {
	m := &backend.Matrix{Rows: experts, Cols: width, Stored: quant.F32, Type: quant.F32, Data: make([]byte, 4*experts*width)}
	weights := p.Uniform(experts*width, 0, 0.3)
	for i, w := range weights {
		weights[i] = quant.BF16ToFloat32(quant.Float32ToBF16(w))
	}
	copy(weights[experts/2*width:], weights[:experts/2*width])
	quant.Encode(quant.F32, m.Data, weights)
	return m
}

func (p *Planner) experts(count, width, hidden int) []backend.Expert {
	experts := make([]backend.Expert, count)
	for i := range experts {
		experts[i] = backend.Expert{Gate: p.Matrix(hidden, width), Up: p.Matrix(hidden, width), Down: p.Matrix(width, hidden)}
	}
	for i, m := range experts[1].Matrices() {
		scaled(m, 0.5+float32(i))
	}
	return experts
}

// Mixture adds a router, its experts and a gated residual.
func (p *Planner) Mixture(x backend.Value, count, top, hidden int, normalise bool) backend.Value {
	width := p.Widths[x]
	h := p.Norm(x, width)
	scores, share := p.Multiply(h, p.Router(count, width)), p.Linear(h, 1)
	routes := p.Add(backend.Route{In: scores, Out: p.Value(2 * top), Top: top, Normalise: normalise})
	experts := p.experts(count, width, hidden)
	results := p.Add(backend.Experts{In: h, Routes: routes, Out: p.Value(top * width), Experts: experts})
	mixed := p.Add(backend.Mix{In: results, Routes: routes, Out: p.Like(x)})
	return p.Add(backend.Add{A: mixed, B: p.gate(share, x, backend.Sigmoid), Out: p.Like(x)})
}

// ExpertsPlan has a mixture whose few experts each get many rows, and one of many on picked rows.
func ExpertsPlan(width, hidden int, types ...quant.Type) *backend.Plan {
	p := NewPlanner(types...)
	table := p.Matrix(Vocab, width)
	x := p.Add(backend.Embed{Out: p.Value(width), Table: table})
	x = p.Mixture(x, 4, 3, hidden, false)
	before := p.Add(backend.Shift{In: x, Out: p.Like(x)})
	x = p.Add(backend.Add{A: x, B: before, Out: p.Like(x)})
	return p.Finish(p.Mixture(p.Add(backend.Pick{In: x, Out: p.Like(x)}), 22, 5, hidden, true), table)
}

// typePlan has a gated MLP, experts and a tied head, all of one type.
func typePlan(t quant.Type) *backend.Plan {
	p, width, hidden := NewPlanner(t), max(96, t.BlockSize()), max(64, t.BlockSize())
	table := p.Matrix(Vocab, width)
	x := p.Add(backend.Embed{Out: p.Value(width), Table: table})
	h := p.Norm(x, width)
	gate, up := p.Linear(h, hidden), p.Linear(h, hidden)
	x = p.Mixture(p.residual(x, p.gate(gate, up, backend.SiLU)), 2, 1, hidden, false)
	return p.Finish(p.Add(backend.Pick{In: x, Out: p.Like(x)}), table)
}

// convertedPlan has float weights that are quantised at load, in another order than their file's.
func convertedPlan() *backend.Plan {
	plan, random := typePlan(quant.BF16), rand.New(rand.NewPCG(5, 6))
	for i, op := range plan.Ops {
		if op, ok := op.(backend.Weighted); ok {
			for _, m := range op.Matrices() {
				m.Type, m.RowIndex = []quant.Type{quant.Q8_0, quant.Q4_0}[i%2], nil
				for _, row := range random.Perm(m.Rows) {
					m.RowIndex = append(m.RowIndex, int32(row))
				}
			}
		}
	}
	return plan
}

// alone is the only rank of a job.
type alone struct{}

func (alone) Rank() int                     { return 0 }
func (alone) AllGather([]byte, []int) error { return nil }
func (alone) Gather([]byte, []int) error    { return nil }

// exchangePlan has the ops of a rank's share.
func exchangePlan() *backend.Plan {
	const width, experts, top = 96, 4, 2
	p := NewPlanner(quant.Q8_0)
	table, swapped := p.Matrix(Vocab, width), []backend.Spans{{{From: 0, To: 32}, {From: 32, To: width}}}
	x := p.Add(backend.SharedEmbed{Out: p.Value(width), Table: table, Owned: []backend.Span{{To: Vocab}}, Peers: alone{}})
	x = p.Linear(p.Add(backend.Gather{In: x, Out: p.Like(x), Columns: swapped, Quantised: true, Peers: alone{}}), width+9)
	x = p.Add(backend.Select{In: x, Out: p.Value(width), Columns: backend.Spans{{From: 2, To: 40}, {From: 47, To: width + 9}}})
	routes := p.Add(backend.Route{In: p.Linear(x, experts), Out: p.Value(2 * top), Top: top})
	own := p.Add(backend.Experts{In: x, Routes: routes, Out: p.Value(top * width), Experts: p.experts(experts, width, 32)})
	all := p.Add(backend.GatherExperts{In: own, Routes: routes, Out: p.Like(own), Owned: []backend.Span{{To: experts}}, Peers: alone{}})
	x = p.Add(backend.Mix{In: all, Routes: routes, Out: p.Like(x)})
	x = p.Add(backend.Pick{In: x, Out: p.Like(x)})
	return p.Finish(p.Add(backend.Gather{In: x, Out: p.Like(x), Columns: swapped, ToFirst: true, Peers: alone{}}), table)
}
