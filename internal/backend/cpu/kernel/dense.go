package kernel

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

// Rows is a view of float32 rows that lie Stride values apart.
type Rows struct {
	Data   []float32
	Stride int
}

// From returns the view that starts at a later row and column.
func (r Rows) From(row, column int) Rows { return Rows{r.Data[row*r.Stride+column:], r.Stride} }

// Row returns the first width values of a row.
func (r Rows) Row(row, width int) []float32 { return r.Data[row*r.Stride:][:width] }

// first returns the address of the view, once it is known to hold that many rows and columns.
func (r Rows) first(rows, width int) *float32 { return &r.Data[:(rows-1)*r.Stride+width][0] }

type denseProduct func(out *float32, outStride int, x *float32, xStride int, panel *byte, ahead uintptr, depth int)

type denseFormat int

const (
	denseF32 denseFormat = iota
	denseF16
	denseBF16
	denseKeysQ8
	denseValuesQ8
	denseHalfF16 // only the first half of the columns, for which there is no plain twin
	denseFormats
)

func denseFormatOf(t quant.Type) denseFormat {
	switch t {
	case quant.F16:
		return denseF16
	case quant.BF16:
		return denseBF16
	default:
		return denseF32
	}
}

func (f denseFormat) size() int {
	if f == denseF32 {
		return 4
	}
	return 2
}

// rowBytes is what a panel takes for each input.
func (f denseFormat) rowBytes() int {
	if f == denseKeysQ8 || f == denseValuesQ8 {
		return layout.Q8RowBytes
	}
	return layout.DensePanel * f.size()
}

// weight returns one column of a panel's row.
func (f denseFormat) weight(row []byte, column int) float32 {
	if f == denseValuesQ8 { // the product is exact
		return float32(int8(row[column])) * denseF16.widen(row[layout.DensePanel+2*(column/layout.Block):])
	}
	return f.widen(row[column*f.size():])
}

func (f denseFormat) widen(b []byte) float32 {
	switch f {
	case denseF16:
		return quant.F16ToFloat32(binary.LittleEndian.Uint16(b))
	case denseBF16:
		return quant.BF16ToFloat32(binary.LittleEndian.Uint16(b))
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(b))
	}
}

func (s *Set) addProduct(f denseFormat, out, x Rows, rows int, panel []byte, ahead uintptr) {
	depth := len(panel) / f.rowBytes()
	if s.simd == nil && f == denseKeysQ8 {
		addKeysQ8Plain(out, x, rows, panel)
		return
	}
	if s.simd == nil {
		addProductPlain(f, out, x, rows, panel, depth)
		return
	}
	// Even tiles keep the last one from being so small that it waits on its own sums.
	for row, tiles := 0, (rows+layout.DenseRows-1)/layout.DenseRows; tiles > 0; tiles-- {
		n := (rows - row + tiles - 1) / tiles
		s.simd.mulDense[f][n-1](out.From(row, 0).first(n, layout.DensePanel), 4*out.Stride,
			x.From(row, 0).first(n, depth), 4*x.Stride, &panel[0], ahead, depth)
		row += n
		ahead = address(panel) // only the first tile need fetch what comes next
	}
}

// blockRows is the fewest that make layout.BlockTiles tiles.
const blockRows = (layout.BlockTiles-1)*layout.DenseRows + 1

// addBlock is addProduct for float weights and at least blockRows. Its tiles each fetch a share of the bytes that
// follow the piece, since one tile's products take less time than fetching them all.
// The sums start from out if begun is 1, and from zero if that is 0.
func (s *Set) addBlock(f denseFormat, out, x Rows, rows int, piece []byte, begun int) {
	depth, tiles := len(piece)/f.rowBytes(), (rows+layout.DenseRows-1)/layout.DenseRows
	for row, tile := 0, 0; tile < tiles; tile++ {
		n := (rows - row + tiles - tile - 1) / (tiles - tile)
		ahead := address(piece) + uintptr(len(piece)+min(tile, layout.BlockTiles-1)*len(piece)/layout.BlockTiles)
		s.simd.mulBlock[f][layout.DenseRows-n](out.From(row, 0).first(n, layout.DensePanel), 4*out.Stride,
			x.From(row, 0).first(n, depth), 4*x.Stride, &piece[0], ahead, depth, begun)
		row += n
	}
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func addProductPlain(f denseFormat, out, x Rows, rows int, panel []byte, depth int) {
	var weights [layout.DensePanel]float32
	for k := range depth {
		for i := range weights {
			weights[i] = f.weight(panel[k*f.rowBytes():], i)
		}
		for row := range rows {
			input, totals := x.Data[row*x.Stride+k], out.Row(row, len(weights))
			for i, w := range weights[:] {
				totals[i] = arith.FMA(w, input, totals[i])
			}
		}
	}
}
