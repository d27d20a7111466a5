package kernel

import (
	"math/bits"

	"github.com/idem-llm/idem/internal/backend/arith"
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

// Hadamard is arith.Hadamard.
func (s *Set) Hadamard(x []float32) {
	if s.folds(len(x)) {
		s.simd.nearButterflies(&x[0], &nearSigns[0], len(x))
		for distance := layout.Lanes; distance < len(x); distance *= 2 {
			s.simd.farButterflies(&x[0], len(x)/(2*distance), 4*distance)
		}
		return
	}
	arith.Hadamard(x)
}
