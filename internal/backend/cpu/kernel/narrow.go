package kernel

import (
	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// A narrow matrix has so few output channels that a panel would be mostly padding. It is float32,
// [input][channel] with none, and its product has the bits of MulFloat's.

// NarrowRows is the most channels of a narrow matrix.
const NarrowRows = layout.Lanes

// NarrowSize is the number of values in a narrow matrix. Spare lanes read on into the next input's weights.
func NarrowSize(channels, inputs int) int { return channels*inputs + layout.Lanes }

// PackNarrow stores the weights of one channel.
func PackNarrow(packed []float32, channels, channel int, weights []float32) {
	for k, w := range weights {
		packed[k*channels+channel] = w
	}
}

// MulNarrow writes the product of x and a narrow matrix to out, whose rows need room for NarrowRows.
func (s *Set) MulNarrow(out, x Rows, rows int, packed []float32, channels, inputs int) {
	packed = packed[:NarrowSize(channels, inputs)]
	for row := 0; s.simd != nil && row < rows; {
		tile, n := s.simd.mulNarrowOne, 1
		if rows-row >= 4 {
			tile, n = s.simd.mulNarrowFour, 4
		}
		tile(out.From(row, 0).first(n, NarrowRows), 4*out.Stride, x.From(row, 0).first(n, inputs), 4*x.Stride, &packed[0], 4*channels, inputs)
		row += n
	}
	for row := 0; s.simd == nil && row < rows; row++ {
		totals := out.Row(row, channels)
		clear(totals)
		for k, input := range x.Row(row, inputs) {
			for i, w := range packed[k*channels:][:channels] {
				totals[i] = arith.FMA(w, input, totals[i])
			}
		}
	}
}
