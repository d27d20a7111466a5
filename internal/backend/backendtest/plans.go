package cpu

import (
	"math/rand/v2"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// Random plans with the ops of the large families.

const (
	testStreams = 3
	testEnd     = 7 // frequent enough among testVocab tokens
)

func newPlanner(types ...quant.Type) *planner {
	return &planner{random: rand.New(rand.NewPCG(uint64(len(types)), 2)), types: types}
}

// scaled gives m a factor, and makes its rows come through Assemble, last first.
func scaled(m *backend.Matrix, scale float32) *backend.Matrix {
	data, size := m.Data, m.Stored.RowBytes(m.Cols)
	m.Scale, m.Data = scale, data[:1]
	m.Assemble = func(dst []byte, row int) { copy(dst, data[(m.Rows-1-row)*size:]) }
	return m
}

func (p *planner) multiply(in backend.Value, m *backend.Matrix) backend.Value {
	return p.add(backend.Linear{In: in, Out: p.value(m.Rows), Weight: m})
}

func (p *planner) signs(n int) []float32 {
	signs := make([]float32, n)
	for i := range signs {
		signs[i] = float32(2*p.random.IntN(2) - 1)
	}
	return signs
}

func (p *planner) finish(x backend.Value, table *backend.Matrix) *backend.Plan {
	p.Logits = p.multiply(p.norm(x, p.Widths[x]), table)
	return &p.Plan
}

// rotatedPlan has Hadamard transforms, scaled matrices and clamps. Its width is a multiple of 64.
func rotatedPlan(width int, types ...quant.Type) *backend.Plan {
	p := newPlanner(types...)
	table := scaled(p.matrix(testVocab, width), 3)
	x := p.add(backend.Embed{Out: p.value(width), Table: table})
	x = p.add(backend.Hadamard{In: x, Out: p.like(x), Block: 64, Signs: p.signs(width), SignsLast: true})
	x = p.add(backend.Hadamard{In: x, Out: p.like(x), Block: 8})
	var columns []int32
	for _, run := range p.random.Perm(width / 4) {
		columns = append(columns, int32(4*run), int32(4*run+1), int32(4*run+2), int32(4*run+3))
	}
	x = p.add(backend.Hadamard{In: x, Out: p.like(x), Block: 32, Columns: columns, Signs: p.signs(width)})
	for _, rotated := range []bool{false, true} {
		h := p.norm(x, width)
		gate, up := p.multiply(h, scaled(p.matrix(256, width), 1.7)), p.multiply(h, scaled(p.matrix(256, width), 0.9))
		h = p.add(backend.Gate{Gate: gate, In: up, Out: p.like(up), Clamp: 0.8})
		if rotated {
			h = p.add(backend.Hadamard{In: h, Out: p.like(h), Block: 256, Signs: p.signs(256)})
		}
		h = p.add(backend.Linear{In: h, Out: p.like(x), Weight: scaled(p.matrix(width, 256), 0.6), Bias: p.uniform(width, 0, 1)})
		x = p.add(backend.Add{A: x, B: h, Out: p.like(x)})
	}
	return p.finish(p.add(backend.Pick{In: x, Out: p.like(x)}), table)
}

// streamsPlan has a residual of several streams, and an n-gram embedding.
func streamsPlan(width int, types ...quant.Type) *backend.Plan {
	p, wide := newPlanner(types...), testStreams*width
	e := p.add(backend.Embed{Out: p.value(width), Table: scaled(p.matrix(testVocab, width), 4)})
	x := p.add(backend.Concat{In: slices.Repeat([]backend.Value{e}, testStreams), Out: p.value(wide)})
	norm := func(v backend.Value) backend.Value {
		return p.add(backend.Norm{In: v, Out: p.like(v), Gain: p.uniform(wide, 1, 0.3), Streams: testStreams, Eps: 1e-6})
	}
	grams := p.add(backend.NGram{
		Out: p.value(6 * 32), Table: []*backend.Matrix{p.matrix(40, 32), scaled(p.matrix(1, 32), 2), p.matrix(59, 32)},
		Multipliers: []int64{23703573157769, 1<<62 + 12345, 8052911324071, 977}, End: testEnd,
		Sizes: []int64{11, 13, 17, 19, 23, 17}, Offsets: []int64{0, 11, 24, 41, 60, 83},
	})
	affinity := p.add(backend.Affinity{A: norm(p.linear(grams, wide)), B: norm(x), Out: p.value(testStreams)})
	z := norm(p.add(backend.Gate{Gate: affinity, In: p.linear(grams, wide), Out: p.like(x), Activation: backend.Sigmoid, Clamp: 0.3}))
	z = p.add(backend.Conv{In: z, Out: p.like(z), Taps: 4, Skip: 2, Kernel: p.uniform(4*wide, 0, 1)})
	x = p.add(backend.Add{A: x, B: z, Out: p.like(x)})
	x = norm(p.add(backend.Pick{In: x, Out: p.like(x)}))
	low := p.linear(x, 13)
	x = p.gate(p.linear(p.add(backend.Activate{In: low, Out: p.like(low)}), wide), x, backend.SiLU)
	x = p.gate(p.linear(x, testStreams), x, backend.SiLU)
	return p.finish(p.add(backend.Mean{In: x, Out: p.value(width)}), p.matrix(testVocab, width))
}

// router has pairs of equal rows, so that scores tie, and weights that BF16 can hold.
func (p *planner) router(experts, width int) *backend.Matrix {
	m := &backend.Matrix{Rows: experts, Cols: width, Stored: quant.F32, Type: quant.F32, Data: make([]byte, 4*experts*width)}
	weights := p.uniform(experts*width, 0, 0.3)
	for i, w := range weights {
		weights[i] = quant.BF16ToFloat32(quant.Float32ToBF16(w))
	}
	copy(weights[experts/2*width:], weights[:experts/2*width])
	quant.Encode(quant.F32, m.Data, weights)
	return m
}

func (p *planner) mixture(x backend.Value, count, top, hidden int, normalise bool) backend.Value {
	width := p.Widths[x]
	h := p.norm(x, width)
	scores, share := p.multiply(h, p.router(count, width)), p.linear(h, 1)
	routes := p.add(backend.Route{In: scores, Out: p.value(2 * top), Top: top, Normalise: normalise})
	experts := make([]backend.Expert, count)
	for i := range experts {
		experts[i] = backend.Expert{Gate: p.matrix(hidden, width), Up: p.matrix(hidden, width), Down: p.matrix(width, hidden)}
	}
	for i, m := range experts[1].Matrices() {
		scaled(m, 0.5+float32(i))
	}
	results := p.add(backend.Experts{In: h, Routes: routes, Out: p.value(top * width), Experts: experts})
	mixed := p.add(backend.Mix{In: results, Routes: routes, Out: p.like(x)})
	return p.add(backend.Add{A: mixed, B: p.gate(share, x, backend.Sigmoid), Out: p.like(x)})
}

// expertsPlan has a mixture whose few experts each get many rows, and one of many on picked rows.
func expertsPlan(width, hidden int, types ...quant.Type) *backend.Plan {
	p := newPlanner(types...)
	table := p.matrix(testVocab, width)
	x := p.add(backend.Embed{Out: p.value(width), Table: table})
	x = p.mixture(x, 4, 3, hidden, false)
	before := p.add(backend.Shift{In: x, Out: p.like(x)})
	x = p.add(backend.Add{A: x, B: before, Out: p.like(x)})
	return p.finish(p.mixture(p.add(backend.Pick{In: x, Out: p.like(x)}), 22, 5, hidden, true), table)
}

func largePlans() map[string]*backend.Plan {
	return map[string]*backend.Plan{
		"rotated":        rotatedPlan(128, quant.Q8_0, quant.Q4_0),
		"rotated floats": rotatedPlan(64, quant.F32),
		"streams":        streamsPlan(64, quant.Q8_0, quant.BF16),
		"streams ragged": streamsPlan(21, quant.F32),
		"experts":        expertsPlan(64, 96, quant.Q4_0, quant.Q8_0),
		"experts ragged": expertsPlan(70, 9, quant.F16),
		"experts mixed":  expertsPlan(96, 96, quant.Q8_0, quant.F16, quant.Q5_1, quant.Q4_0, quant.F32),
	}
}
