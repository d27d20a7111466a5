package kernel

import (
	"encoding/binary"
	"math"

	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// AddProductF16 adds x·panel to layout.DensePanel columns of out, one fma for each of the panel's
// rows in order. As many bytes as the panel has are fetched from next, which the caller will want soon.
func (s *Set) AddProductF16(out, x Rows, rows int, panel, next []byte) {
	s.addProduct(denseF16, out, x, rows, panel, address(next))
}

// AddHalfF16 is AddProductF16 for a caller that reads only the first half of the columns.
func (s *Set) AddHalfF16(out, x Rows, rows int, panel, next []byte) {
	format := denseHalfF16
	if s.simd == nil {
		format = denseF16
	}
	s.addProduct(format, out, x, rows, panel, address(next))
}

// AddValuesQ8 is AddProductF16 for rows of 8-bit values, which it widens exactly.
func (s *Set) AddValuesQ8(out, x Rows, rows int, panel, next []byte) {
	s.addProduct(denseValuesQ8, out, x, rows, panel, address(next))
}

// AddKeysQ8 is AddProductF16 for blocks of 8-bit keys. A block's products with the bare codes are
// summed from zero, and one more fma scales that sum and adds it.
func (s *Set) AddKeysQ8(out, x Rows, rows int, panel, next []byte) {
	s.addProduct(denseKeysQ8, out, x, rows, panel, address(next))
}

func addKeysQ8Plain(out, x Rows, rows int, panel []byte) {
	for b := range len(panel) / layout.KeyBlockBytes {
		block := panel[b*layout.KeyBlockBytes:]
		for row := range rows {
			var sums [layout.DensePanel]float32
			for k, input := range x.From(row, b*layout.Block).Data[:layout.Block] {
				for i, code := range block[k*len(sums):][:len(sums)] {
					sums[i] = arith.FMA(float32(int8(code)), input, sums[i])
				}
			}
			totals := out.Row(row, len(sums))
			for i, sum := range sums[:] {
				totals[i] = arith.FMA(sum, denseF16.widen(block[layout.Block*len(sums)+2*i:]), totals[i])
			}
		}
	}
}

// Q8Records is a row in 8-bit blocks.
type Q8Records []byte

// Q8RecordBytes is the storage that ToQ8 needs.
func Q8RecordBytes(width int) int { return width / layout.Block * layout.RecordBytes }

// ToQ8 rounds x as activations are rounded.
func (s *Set) ToQ8(storage []byte, x []float32) Q8Records {
	s.quantise(storage, layout.RecordBytes, x)
	return storage
}

// Block returns a block's codes, and its scale as a float16.
func (q Q8Records) Block(b int) (codes []byte, scale uint16) {
	record := q[b*layout.RecordBytes:]
	wide := math.Float32frombits(binary.LittleEndian.Uint32(record[layout.RecordScale:]))
	return record[:layout.Block], arith.ToF16(wide)
}

// AddPositive adds those of x that are above zero to dst, whose length is a multiple of layout.Lanes.
func (s *Set) AddPositive(dst, x []float32) {
	x = x[:len(dst)]
	if s.simd != nil {
		s.simd.addPositive(&dst[0], &x[0], len(dst))
		return
	}
	for i := range dst {
		dst[i] += arith.Greater(x[i], 0)
	}
}

// Fetch starts to bring b into the cache.
func (s *Set) Fetch(b []byte) {
	if s.simd != nil {
		s.simd.fetch(&b[0], len(b))
	}
}
