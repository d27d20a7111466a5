package layout

import (
	"math/bits"

	"github.com/idem-llm/idem/internal/base/quant"
)

// Grid is how a table type stays as small as its file: a block keeps the indices of its points, and
// the kernel looks them up. The first planes have the indices' low bytes in order. A point gives three
// bits of each of its codes, and the fourth, SignBit, comes from the last plane or from the index.
type Grid struct {
	*quant.Grid
	HighBits int  // of an index, beyond its byte
	Shifted  bool // has no plane of signs: the top bit of an index is SignBit for the whole point
}

// SignBit is the bit of a code that is not in the grid.
const SignBit = 3

// SignPlace locates a step's bit in each byte of the plane of signs.
func SignPlace(step int) int { return step/2 + step%2*4 }

// The kernels of a Grid read a table of two parts. For gathers, there is a word for each index, with
// coordinate i in byte i mod 4, nibble i/4. For permutes, each half of the coordinates has a byte for
// each point, which its coordinates divide evenly.
const (
	MaxPoints  = 2048
	TableWords = 2 * MaxPoints // where the words start, after the bytes
	TableBytes = TableWords + 4*2*MaxPoints
)

func gridded(q Quant, g *quant.Grid, level func(l int8, sign bool) int8) Quant {
	q.Blocks, q.Factors, q.Bits, q.Levels = 8, FactorOdd, Steps/g.Width, new([16]int8)
	q.Grid = &Grid{Grid: g, HighBits: bits.Len(uint(len(g.Points)-1)) - 8}
	for i, l := range g.Levels {
		q.Levels[i], q.Levels[i|1<<SignBit] = level(l, false), level(l, true)
	}
	return q
}

func signedGrid(q Quant, g *quant.Grid) Quant {
	q = gridded(q, g, func(l int8, negative bool) int8 {
		if negative {
			return -l
		}
		return l
	})
	q.Bits++
	return q
}

// shiftedGrid counts the levels of the one-bit types in eighths.
func shiftedGrid(q Quant) Quant {
	q = gridded(q, quant.GridIQ1, func(l int8, down bool) int8 {
		if down {
			return 8*l - 1
		}
		return 8*l + 1
	})
	q.Grid.HighBits++
	q.Grid.Shifted = true
	return q
}
