package ryzen

import (
	"encoding/binary"
	"fmt"

	"github.com/idem-llm/idem/internal/base/quant"
)

const (
	// tileRows is the height of a tile. It is stored in two halves.
	tileRows = 64
	halfRows = tileRows / 2
	// zeroField is the room in a cell for its zero points, whatever their number.
	zeroField = 64
)

// tiling is how a matrix is cut into tiles. A tile is some lead cells, which hold at most a bias, and then
// for each group of columns a cell of each half: its codes, zero points and scales.
type tiling struct{ group, cellRows int }

func plainTiling(group int) tiling { return tiling{group, halfRows} }

// pairTiling is that of gate and up, whose every cell has 32 rows of one and then 32 of the other.
func pairTiling(group int) tiling { return tiling{group, 2 * halfRows} }

func (t tiling) codeBytes() int { return t.group * t.cellRows / 2 }
func (t tiling) cellBytes() int { return t.codeBytes() + zeroField + 2*t.cellRows }

func (t tiling) leadCells() int {
	if t.group == 32 {
		return 4
	}
	return 2
}

func (t tiling) tileBytes(cols int) int { return (t.leadCells() + 2*cols/t.group) * t.cellBytes() }

func (t tiling) matrixBytes(rows, cols int) int { return strips(rows) * t.tileBytes(cols) }

// tiles are a matrix in the Token file.
type tiles struct {
	tiling
	file   *blob
	offset int
	slot   int // of its first row in each cell
}

// load implements source. It refuses a tile that has anything where there should be nothing.
func (t tiles) load(s *strip, index int) error {
	start := t.offset + index*t.tileBytes(s.cols)
	tile := t.file.read(s.buffer(t.tileBytes(s.cols)), start)
	if at := t.firstStray(tile); at >= 0 {
		return refuse(TileNotUnderstood, s.name+", "+tokenOffset(start+at), "a zero byte", fmt.Sprintf("%#02x", tile[at]))
	}
	for half := range 2 {
		for r := range halfRows {
			s.bias[half*halfRows+r] = bf16At(tile[half*t.cellBytes():], t.slot+r)
		}
		for g := range s.groups() {
			t.unpack(s, tile[(t.leadCells()+2*g+half)*t.cellBytes():], half*halfRows, g)
		}
	}
	return nil
}

// firstStray returns the offset of the first byte that should be zero and is not, or -1.
func (t tiling) firstStray(tile []byte) int {
	for cell := range len(tile) / t.cellBytes() {
		from, to := t.codeBytes()+t.cellRows/2, t.codeBytes()+zeroField
		if cell < 2 {
			from, to = 2*t.cellRows, t.cellBytes()
		} else if cell < t.leadCells() {
			from, to = 0, t.cellBytes()
		}
		if i := indexNonZero(tile[cell*t.cellBytes():][from:to]); i >= 0 {
			return cell*t.cellBytes() + from + i
		}
	}
	return -1
}

// unpack fills group g of 32 rows from a cell. A byte there pairs two rows, the even one in its low
// nibble, and four bytes hold one column of eight rows.
func (t tiles) unpack(s *strip, cell []byte, firstRow, g int) {
	zeros, scales := cell[t.codeBytes():], cell[t.codeBytes()+zeroField:]
	for r := 0; r < halfRows; r += 2 {
		slot, row := t.slot+r, firstRow+r
		pairs, even, odd := cell[slot/8*4*t.group+slot%8/2:], s.groupCodes(row, g), s.groupCodes(row+1, g)
		for c := 0; c < t.group; c += 8 {
			p := pairs[4*c:][:29]
			both := uint64(p[0]) | uint64(p[4])<<8 | uint64(p[8])<<16 | uint64(p[12])<<24 |
				uint64(p[16])<<32 | uint64(p[20])<<40 | uint64(p[24])<<48 | uint64(p[28])<<56
			binary.LittleEndian.PutUint64(even[c:], both&lowNibbles)
			binary.LittleEndian.PutUint64(odd[c:], both>>4&lowNibbles)
		}
		for i := range 2 {
			at := (row+i)*s.groups() + g
			s.zeros[at], s.scales[at] = nibble(zeros, slot+i), bf16At(scales, slot+i)
		}
	}
}

// nibble returns the i-th, where the low one of a byte comes first.
func nibble(data []byte, i int) byte { return data[i/2] >> (i % 2 * 4) & 15 }

func bf16At(data []byte, i int) float32 {
	return quant.BF16ToFloat32(binary.LittleEndian.Uint16(data[2*i:]))
}
