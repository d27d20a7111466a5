package sample

// block is the number of tokens that share one maximum, one word of a mask and one bound on noise.
const block = 64

// blockMaximaGo stores the maximum of each whole block and reports whether all values are finite.
func blockMaximaGo(maxima, values []float32) bool {
	var poison float32 // x-x is 0, or NaN for a non-finite x
	for i := range maxima {
		v := (*[block]float32)(values[i*block:])
		top := v[0]
		for j := 0; j < block; j += 4 {
			a, b, c, d := v[j], v[j+1], v[j+2], v[j+3]
			top = max(top, max(max(a, b), max(c, d)))
			poison += ((a - a) + (b - b)) + ((c - c) + (d - d))
		}
		maxima[i] = top
	}
	return poison == 0
}
