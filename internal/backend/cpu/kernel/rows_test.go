package kernel

import (
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

func TestRowKernelsAgree(t *testing.T) {
	edges := []float32{0, float32(math.Copysign(0, -1)), 1e-41, -63.99, -64, -64.01, 64.01, 80, 81, -81, 65519, 65520, -1e9, 3e-8, 6e-8,
		float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN())}
	kernels := map[string]func(s *Set, dst, a, b []float32){
		"Add":         (*Set).Add,
		"GateSiLU":    (*Set).GateSiLU,
		"GateSigmoid": (*Set).GateSigmoid,
		"Scale":       func(s *Set, dst, a, _ []float32) { s.Scale(dst, a, 0.37) },
		"Blend":       func(s *Set, dst, a, _ []float32) { s.Blend(dst, a, 0.37, 0.91) },
		"Norm":        func(s *Set, dst, a, b []float32) { s.Norm(dst, a, b, 1e-6) },
		"GELU":        func(s *Set, dst, a, _ []float32) { s.GELU(dst, a, GELUTerms(false), make([]float32, len(dst))) },
		"Clamp":       func(s *Set, dst, a, _ []float32) { s.Clamp(dst, a, -3, 0) },
		"Dot":         func(s *Set, dst, a, b []float32) { dst[0] = s.Dot(a, b) },
		"Hadamard":    func(s *Set, dst, a, _ []float32) { s.Hadamard(dst[:copy(dst, a[:len(a)&-len(a)])]) },
		"Rotate":      func(s *Set, dst, a, b []float32) { s.Rotate(dst, a[:len(a)/2], b) },
		"Softmax": func(s *Set, dst, a, _ []float32) {
			x := append(make([]float32, 0, len(a)+layout.Lanes), a...)
			peak, sum := s.Softmax(x)
			copy(dst, append([]float32{peak, sum}, x...))
		},
		"ToF16": func(s *Set, dst, a, _ []float32) {
			narrow := make([]uint16, len(a))
			s.ToF16(narrow, a)
			for i, h := range narrow {
				dst[i] = quant.F16ToFloat32(h)
			}
		},
		"Convolve": func(s *Set, dst, a, b []float32) {
			s.Convolve(dst, [][]float32{a, b, b, a}, PackTaps(slices.Concat(b, a, a, b), 4))
		},
	}
	for name, run := range kernels {
		t.Run(name, func(t *testing.T) {
			with := func(special []float32) func(*Set, *rand.Rand) []float32 {
				return func(s *Set, r *rand.Rand) (all []float32) {
					for _, n := range []int{2, 16, 24, 32, 64, 100, 512} {
						dst, a, b := normal(r, n, 1), normal(r, n, 8), normal(r, n, 1)
						copy(a, special)
						run(s, dst, a, b)
						all = append(all, dst...)
					}
					return all
				}
			}
			sameOnEverySet(t, with(nil))
			sameOnEverySet(t, with(edges[:len(edges)-3]))
			onEverySet(t, equalBitsOrNaN, with(edges))
		})
	}
}

func TestDeltaAgreesWhereverItIsCut(t *testing.T) {
	const keyDim, tokens, width = 21, 9, layout.DeltaColumns
	sameOnEverySet(t, func(s *Set, r *rand.Rand) []float32 {
		size := DeltaStepSize(keyDim)
		steps, start := normal(r, (tokens+1)*size, 0.3), normal(r, keyDim*width, 1)
		v := Rows{normal(r, tokens*40, 1), 40}
		run := func(cut int) []float32 {
			state, out := slices.Clone(start), Rows{make([]float32, tokens*width), width}
			for at := 0; at < tokens; at += cut {
				s.Delta(state, steps[at*size:], v.From(at, 0), out.From(at, 0), min(cut, tokens-at))
			}
			return append(state, out.Data...)
		}
		whole := run(tokens)
		equalBits(t, run(1), whole)
		equalBits(t, run(4), whole)
		return whole
	})
}

// Each product is half a unit in the last place of c, off by less than float64 can hold.
func TestFMARoundsOnceOnHalfwayCases(t *testing.T) {
	var a, b, c, want []float32
	roundedTwice := 0
	r := rand.New(rand.NewPCG(7, 8))
	for range 2048 {
		exponent := []int{0, 20, -130}[r.IntN(3)]
		near := float32(1+r.IntN(64)) * 0x1p-23
		x, y := (1+near)*0x1p-60, float32(math.Ldexp(float64(1-near), max(exponent, -126)+36))
		z := float32(math.Ldexp(1+r.Float64(), exponent))
		if r.IntN(2) == 0 {
			x = -x
		}
		exact := new(big.Float).SetPrec(400).SetFloat64(float64(x) * float64(y))
		rounded, _ := exact.Add(exact, big.NewFloat(float64(z))).Float32()
		if float32(float64(x)*float64(y)+float64(z)) != rounded {
			roundedTwice++
		}
		a, b, c, want = append(a, x), append(b, y), append(c, z), append(want, rounded)
	}
	if roundedTwice < 100 {
		t.Fatalf("only %d cases tell one rounding from two", roundedTwice)
	}
	sameOnEverySet(t, func(s *Set, _ *rand.Rand) (got []float32) {
		for i := range a {
			dst := slices.Repeat(c[i:i+1], layout.Lanes)
			s.Blend(dst, slices.Repeat(a[i:i+1], layout.Lanes), 1, b[i])
			got = append(got, dst[0])
		}
		equalBits(t, got, want)
		return got
	})
}
