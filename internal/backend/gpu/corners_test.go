package gpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/base/quant"
)

// compareOps runs rows of inputs on the device and on the CPU, and compares the output of every op. Any NaN equals any other.
func compareOps(t *testing.T, plan *backend.Plan, rows int, inputs ...[]float32) {
	isolate(plan)
	b, limits := tested(t), backend.Limits{Rows: rows, Logits: 1, Context: 1}
	step := backendtest.Step{Batch: backend.Batch{Inputs: inputs}}
	got := backendtest.Start(t, unchecked{Backend: b}, plan, limits).Do(step).Results
	for op, want := range backendtest.Start(t, b.options.Host, plan, limits).Do(step).Results {
		for row := range want {
			for i, y := range want[row] {
				if x := got[op][row][i]; math.Float32bits(x) != math.Float32bits(y) && (x == x || y == y) {
					t.Errorf("op %d (%s), row %d, column %d: %g, want %g", op, backend.OpName(plan.Ops[op]), row, i, x, y)
					break
				}
			}
		}
	}
}

func TestZerosSubnormalsAndInfinities(t *testing.T) {
	const width = 256
	s := &sampler{random: rand.New(rand.NewPCG(1, 0))}
	x, y := s.value(width), s.value(width)
	s.Inputs = []backend.Value{x, y}
	s.emit(backend.Norm{In: x, Out: s.value(width), Gain: s.floats(64, -1, 1), Eps: 1e-6})
	s.emit(backend.Gate{Gate: x, In: y, Out: s.value(width), Clamp: 7})
	s.emit(backend.Gate{Gate: x, In: y, Out: s.value(width), Activation: backend.Sigmoid})
	s.emit(backend.Activate{In: x, Out: s.value(width)})
	s.emit(backend.Mean{In: x, Out: s.value(width / 4)})
	s.emit(backend.Affinity{A: x, B: y, Out: s.value(4)})
	s.emit(backend.Hadamard{In: x, Out: s.value(width), Block: 32})
	for _, typ := range quant.Supported() {
		if *full || slices.Contains([]quant.Type{quant.Q4_0, quant.Q4_K, quant.Q2_K, quant.Q6_K, quant.MXFP4, quant.F16}, typ) {
			s.linear(typ, 32, x)
		}
	}
	var inputs [2][]float32
	magnitudes := []float32{0, 0x1p-149, 0x1p-130, 0x1p-100, 0x1p-99, 0x1p-64, 100, 0x1p64, 0x1p126, float32(math.Inf(1))}
	for i := range inputs {
		for _, magnitude := range magnitudes {
			for _, x := range s.floats(width, -2, 2) {
				inputs[i] = append(inputs[i], x*magnitude)
			}
		}
		for range 6 * width { // and rows with several sizes, of which the last have the largest
			most := (len(inputs[i])/width - len(magnitudes)) + 5
			inputs[i] = append(inputs[i], s.floats(1, -2, 2)[0]*magnitudes[s.random.IntN(most)])
		}
	}
	compareOps(t, &s.Plan, len(inputs[0])/width, inputs[:]...)
}

// Such rows are worked on in global memory.
func TestRowsWiderThanSharedMemory(t *testing.T) {
	const width = 25<<10 + 32
	s := &sampler{random: rand.New(rand.NewPCG(1, 0))}
	s.Inputs = []backend.Value{s.value(width)}
	x := s.emit(backend.Norm{In: 0, Out: s.value(width), Gain: s.floats(width, -1, 1), Eps: 1e-6})
	s.emit(backend.Hadamard{In: x, Out: s.value(width), Block: 32})
	compareOps(t, &s.Plan, 3, s.floats(3*width, -1, 1))
}
