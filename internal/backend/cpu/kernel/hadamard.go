package kernel

import (
	"math/bits"

	"github.com/idem-llm/idem/internal/backend/layout"
)

// nearSigns has, for each round within layout.Lanes values, +1 where it adds and -1 where it subtracts.
var nearSigns = func() (signs []float32) {
	for distance := 1; distance < layout.Lanes; distance *= 2 {
		for lane := range layout.Lanes {
			signs = append(signs, float32(1-2*bits.OnesCount(uint(lane&distance))))
		}
	}
	return signs
}()

// Hadamard applies the Walsh-Hadamard transform, without its factor, in place. The length of x is a
// power of two. Each round turns pairs (a, b) into (a+b, a-b), from neighbours to the furthest apart.
func (s *Set) Hadamard(x []float32) {
	if s.folds(len(x)) {
		s.simd.nearButterflies(&x[0], &nearSigns[0], len(x))
		for distance := layout.Lanes; distance < len(x); distance *= 2 {
			s.simd.farButterflies(&x[0], len(x)/(2*distance), 4*distance)
		}
		return
	}
	for distance := 1; distance < len(x); distance *= 2 {
		for group := 0; group < len(x); group += 2 * distance {
			for i := group; i < group+distance; i++ {
				x[i], x[i+distance] = x[i]+x[i+distance], x[i]-x[i+distance]
			}
		}
	}
}
