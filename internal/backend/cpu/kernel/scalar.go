package kernel

import (
	"math"

	"github.com/idem-llm/idem/internal/backend/layout"
)

// fma is a·b + c, rounded once.
func fma(a, b, c float32) float32 {
	product := float64(a) * float64(b) // exact, so it does not matter whether Go fuses the sum
	sum := product + float64(c)
	// Rounding twice can only go wrong when the first result lies halfway between two float32s, and
	// then these bits are zero, for subnormals too.
	if math.Float64bits(sum)&(1<<28-1) == 0 {
		sum = roundToOdd(product, float64(c), sum)
	}
	return float32(sum)
}

// roundToOdd moves an inexact sum of a and b, whose last bit is even, towards the true one.
func roundToOdd(a, b, sum float64) float64 {
	fromB := sum - a
	lost := (a - (sum - fromB)) + (b - fromB)
	switch bits := math.Float64bits(sum); {
	case lost == 0 || math.IsNaN(lost):
		return sum
	case (lost > 0) == (sum > 0):
		return math.Float64frombits(bits + 1)
	default:
		return math.Float64frombits(bits - 1)
	}
}

// greater and lesser select by one comparison, since Go's max and min differ from x86's on NaN and ±0.
func greater(a, b float32) float32 {
	if a > b {
		return a
	}
	return b
}

func lesser(a, b float32) float32 {
	if a < b {
		return a
	}
	return b
}

// Exp is the exponential to about one part in five million, 0 below layout.ExpFloor and constant
// above layout.ExpCeiling.
func Exp(x float32) float32 {
	x = lesser(layout.ExpCeiling, x)
	if x < layout.ExpFloor {
		return 0
	}
	power := fma(x, layout.Log2E, layout.Rounder)
	n := power - layout.Rounder
	rest := fma(n, -layout.Ln2Low, fma(n, -layout.Ln2High, x))
	p := layout.ExpTerms[0]
	for _, term := range layout.ExpTerms[1:] {
		p = fma(p, rest, term)
	}
	return float32(p * math.Float32frombits(math.Float32bits(power)<<23+math.Float32bits(1)))
}

// Sigmoid is 1/(1+exp(-x)).
func Sigmoid(x float32) float32 { return 1 / (Exp(0-x) + 1) }

func silu(x float32) float32 { return x / (Exp(0-x) + 1) }

// sqrt is correctly rounded: float64 has more than twice the bits that it takes.
func sqrt(x float32) float32 { return float32(math.Sqrt(float64(x))) }

// lanes holds a sum along a row: element i belongs to lane i mod layout.Lanes.
type lanes [layout.Lanes]float32

func (l *lanes) fold(combine func(a, b float32) float32) float32 {
	for half := len(l) / 2; half > 0; half /= 2 {
		for i := range half {
			l[i] = combine(l[i], l[i+half])
		}
	}
	return l[0]
}

func plus(a, b float32) float32 { return a + b }
