package kernel

import (
	"math"

	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// rowRoutines are the generated functions that work along a row.
type rowRoutines struct {
	add, gateSiLU, gateSigmoid  func(dst, a, b *float32, n int)
	scale                       func(dst, x *float32, n int, factor float32)
	scaleByGain                 func(dst, x, gain *float32, n int, factor float32)
	blend                       func(dst, x *float32, n int, keep, take float32)
	clamp                       func(dst, x *float32, n int, low, high float32)
	geluGate                    func(dst, x, terms *float32, n int, low, high float32)
	rotate                      func(low, high, cos, sin *float32, n int)
	convolve                    func(dst, x0, x1, x2, x3, taps *float32, n int)
	dot                         func(x, y *float32, n int) float32
	max                         func(x *float32, n int) float32
	expSum                      func(x *float32, n int, shift float32) float32
	toF16                       func(dst *uint16, x *float32, n int)
	nearButterflies             func(x, signs *float32, n int)
	farButterflies              func(x *float32, groups, halfBytes int)
	mulNarrowOne, mulNarrowFour func(out *float32, outStride int, x *float32, xStride int, weights *float32, stride, depth int)
}

// Add writes a + b.
func (s *Set) Add(dst, a, b []float32) {
	a, b = a[:len(dst)], b[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 {
		s.simd.add(&dst[0], &a[0], &b[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] + b[i]
	}
}

// Scale writes x·factor.
func (s *Set) Scale(dst, x []float32, factor float32) {
	x = x[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 {
		s.simd.scale(&dst[0], &x[0], n, factor)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = x[i] * factor
	}
}

// Blend writes dst·keep + x·take.
func (s *Set) Blend(dst, x []float32, keep, take float32) {
	x = x[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 {
		s.simd.blend(&dst[0], &x[0], n, keep, take)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = arith.Blend(dst[i], x[i], keep, take)
	}
}

// Clamp writes x, cut to a range. NaN stays.
func (s *Set) Clamp(dst, x []float32, low, high float32) {
	x = x[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 {
		s.simd.clamp(&dst[0], &x[0], n, low, high)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = arith.Clamp(x[i], low, high)
	}
}

// GateSiLU writes arith.SiLU(gate)·x.
func (s *Set) GateSiLU(dst, gate, x []float32) {
	gate, x = gate[:len(dst)], x[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 {
		s.simd.gateSiLU(&dst[0], &gate[0], &x[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = arith.SiLU(gate[i]) * x[i]
	}
}

// GateSigmoid writes sigmoid(gate)·x.
func (s *Set) GateSigmoid(dst, gate, x []float32) {
	gate, x = gate[:len(dst)], x[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 {
		s.simd.gateSigmoid(&dst[0], &gate[0], &x[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = arith.Sigmoid(gate[i]) * x[i]
	}
}

// GELUTerms are arith.GELUTerms after as many zeros as make them all of one length, which changes no result.
func GELUTerms(tanh bool) []float32 {
	terms := arith.GELUTerms(tanh)
	return append(make([]float32, len(arith.GELUTerms(false))-len(terms)), terms...)
}

// GELU writes arith.GELU(x), and overwrites as much of scratch. The terms are from GELUTerms.
func (s *Set) GELU(dst, x, terms, scratch []float32) {
	x = x[:len(dst)]
	n := s.vectorPart(len(dst))
	if n > 0 { // in two loops, since in one the chain of operations would be too long to overlap
		s.simd.geluGate(&scratch[:n][0], &x[0], &terms[:len(arith.GELUTerms(false))][0], n, -arith.GELULimit, arith.GELULimit)
		s.simd.gateSigmoid(&dst[0], &scratch[0], &x[0], n)
	}
	for i := n; i < len(dst); i++ {
		dst[i] = arith.GELU(x[i], terms)
	}
}

// Rotate turns each pair (x[i], x[i+len(cos)]) in place.
func (s *Set) Rotate(x, cos, sin []float32) {
	low, high, sin := x[:len(cos)], x[len(cos):2*len(cos)], sin[:len(cos)]
	n := s.vectorPart(len(cos))
	if n > 0 {
		s.simd.rotate(&low[0], &high[0], &cos[0], &sin[0], n)
	}
	for i := n; i < len(cos); i++ {
		low[i], high[i] = arith.Turn(low[i], high[i], cos[i], sin[i])
	}
}

// ToF16 narrows x, clamped to the range of float16.
func (s *Set) ToF16(dst []uint16, x []float32) {
	dst = dst[:len(x)]
	n := s.vectorPart(len(x))
	if n > 0 {
		s.simd.toF16(&dst[0], &x[0], n)
	}
	for i := n; i < len(x); i++ {
		dst[i] = arith.ToF16(x[i])
	}
}

// folds reports whether the assembly can take a whole sum of n values; a sum is never split.
func (s *Set) folds(n int) bool { return n > 0 && s.vectorPart(n) == n }

// Dot is the sum of x ⊙ y.
func (s *Set) Dot(x, y []float32) float32 {
	y = y[:len(x)]
	if s.folds(len(x)) {
		return s.simd.dot(&x[0], &y[0], len(x))
	}
	return arith.Dot(x, y)
}

// Norm writes x/√(mean(x²) + eps)·gain.
func (s *Set) Norm(dst, x, gain []float32, eps float32) {
	x = x[:len(gain)]
	s.ScaleByGain(dst, x, gain, arith.NormFactor(s.Dot(x, x), len(x), eps))
}

// ScaleByGain writes x·factor·gain.
func (s *Set) ScaleByGain(dst, x, gain []float32, factor float32) {
	dst, x = dst[:len(gain)], x[:len(gain)]
	n := s.vectorPart(len(x))
	if n > 0 {
		s.simd.scaleByGain(&dst[0], &x[0], &gain[0], n, factor)
	}
	for i := n; i < len(x); i++ {
		dst[i] = float32(x[i]*factor) * gain[i]
	}
}

// Softmax replaces each x[i] by exp(x[i] - peak), where peak is the largest, and returns their sum.
// It overwrites the capacity of x up to the next multiple of layout.Lanes.
func (s *Set) Softmax(x []float32) (peak, sum float32) {
	lowest := float32(math.Inf(-1))
	for n := len(x); n%layout.Lanes != 0; n++ { // weighs +0, which changes no sum of weights
		x = x[:n+1]
		x[n] = lowest
	}
	if s.folds(len(x)) {
		peak = s.simd.max(&x[0], len(x))
		return peak, s.simd.expSum(&x[0], len(x), peak)
	}
	return arith.Softmax(x)
}

// PackTaps rearranges a convolution's [channel][tap] weights for Convolve.
func PackTaps(kernel []float32, taps int) []float32 {
	channels := len(kernel) / taps
	packed := make([]float32, (channels+layout.Lanes-1)/layout.Lanes*layout.Lanes*taps)
	for i, w := range kernel {
		packed[tapIndex(i/taps, i%taps, taps)] = w
	}
	return packed
}

func tapIndex(channel, tap, taps int) int {
	return (channel/layout.Lanes*taps+tap)*layout.Lanes + channel%layout.Lanes
}

// Convolve writes the SiLU of the sum of inputs, oldest first, times their taps. To start at a later
// channel, which must be a multiple of layout.Lanes, skip len(inputs) packed values for each.
func (s *Set) Convolve(dst []float32, inputs [][]float32, packed []float32) {
	n := 0
	if len(inputs) == 4 {
		n = s.vectorPart(len(dst))
	}
	if n > 0 {
		s.simd.convolve(&dst[0], &inputs[0][:n][0], &inputs[1][:n][0], &inputs[2][:n][0], &inputs[3][:n][0], &packed[:4*n][0], n)
	}
	for i := n; i < len(dst); i++ {
		var sum float32
		for tap, x := range inputs {
			sum = arith.FMA(x[i], packed[tapIndex(i, tap, len(inputs))], sum)
		}
		dst[i] = arith.SiLU(sum)
	}
}
