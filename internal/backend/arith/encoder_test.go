package arith

import (
	"math"
	"testing"
)

func TestGELUIsNearBothItsForms(t *testing.T) {
	for step := -12000; step <= 12000; step++ {
		x := float64(float32(step) / 1000)
		for tanh, s := range map[bool]float64{false: math.Erf(x / math.Sqrt2), true: math.Tanh(math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x))} {
			if got, want := float64(GELU(float32(x), GELUTerms(tanh))), x/2*(1+s); !(math.Abs(got-want) <= 2e-6) {
				t.Fatalf("with tanh %v, GELU(%v) is %v, want %v", tanh, x, got, want)
			}
		}
	}
}
