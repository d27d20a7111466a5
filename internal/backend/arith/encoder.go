package arith

// LayerNorm writes the layer normalisation of x, which is as long as gain.
func LayerNorm(dst, x, gain, bias []float32, eps float32) {
	var sums lanes
	for i, v := range x {
		sums[i%len(sums)] += v
	}
	mean := sums.fold(plus) / float32(len(x))
	for i, v := range x {
		dst[i] = v - mean
	}
	Norm(dst, dst[:len(x)], gain, eps)
	for i := range x {
		dst[i] += bias[i]
	}
}

// GELULimit bounds the argument of GELU's polynomial. Beyond it the sigmoid is 0 or 1 to float32's precision.
const GELULimit = 8

var (
	// 2·√(2/π)·(0.044715x² + 1), since (1 + tanh(u))/2 is the sigmoid of 2u.
	tanhTerms = []float32{0.0713548163, 1.59576912}
	// A minimax fit, which leaves the result within 1e-6 of the one by the error function.
	erfTerms = []float32{1.21905996e-09, -1.47467176e-07, 5.92032757e-06, -9.59094614e-05, -0.000111901951, 0.0727227405, 1.59575319}
)

// GELUTerms returns the coefficients, from the highest power down, of the P for which GELU is x·sigmoid(x·P(x²)).
func GELUTerms(tanh bool) []float32 {
	if tanh {
		return tanhTerms
	}
	return erfTerms
}

// GELU takes the GELUTerms of one of its two forms.
func GELU(x float32, terms []float32) float32 {
	cut := Clamp(x, -GELULimit, GELULimit)
	square := float32(cut * cut)
	p := terms[0]
	for _, term := range terms[1:] {
		p = float32(p*square) + term
	}
	return Sigmoid(float32(p*cut)) * x
}
