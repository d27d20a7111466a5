package cpu

import (
	"unsafe"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/mem"
)

// Sparse attention keeps each block in a tile of its own, so that it fetches nothing but the chosen
// ones. It joins them into dense panels, a strip of features at a time.

// gatherKeys returns a panel of the keys of as many tiles as fill it, or fewer.
func (f *tileFormat) gatherKeys(room []byte, tiles [][]byte, strip int) []byte {
	features, from := min(layout.DensePanel, f.HeadDim-strip*layout.DensePanel), strip*f.StripBytes
	if f.Storage != backend.StoreQ8 {
		interleave(room, 2*pageTokens, tiles, from, 2*f.Length, features)
		return room[:features*f.RowBytes]
	}
	for b := range features / layout.Block {
		block, from := room[b*layout.KeyBlockBytes:], from+b*(layout.Block+2)*f.Length
		interleave(block, pageTokens, tiles, from, f.Length, layout.Block)
		interleave(block[layout.Block*pageTokens:], 2*pageTokens, tiles, from+layout.Block*f.Length, 2*f.Length, 1)
	}
	return room[:features*f.RowBytes]
}

// gatherValues does the same for their values.
func (f *tileFormat) gatherValues(room []byte, tiles [][]byte, strip int) []byte {
	for i, tile := range tiles {
		copy(room[i*f.StripBytes:], f.values(tile, strip))
	}
	return room[:len(tiles)*f.StripBytes]
}

// interleave puts narrow panels side by side. Each has rows of a power of two bytes, from an offset on.
func interleave(dst []byte, stride int, panels [][]byte, offset, size, rows int) {
	done := 0
	switch size { // blocks of 4 positions have these
	case 4:
		done = interleaveFours[uint32](dst, stride, panels, offset, rows)
	case 8:
		done = interleaveFours[uint64](dst, stride, panels, offset, rows)
	case 16:
		done = interleaveFours[quad[uint32]](dst, stride, panels, offset, rows)
	case 32:
		done = interleaveFours[quad[uint64]](dst, stride, panels, offset, rows)
	}
	for i := done; i < len(panels); i++ {
		for row := range rows {
			copy(dst[row*stride+i*size:][:size], panels[i][offset+row*size:])
		}
	}
}

// quad is no array, since Go copies those through a call when they might overlap.
type quad[T any] struct{ a, b, c, d T }

// interleaveFours returns how many panels it took.
func interleaveFours[T any](dst []byte, stride int, panels [][]byte, offset, rows int) (done int) {
	source := func(i int) []T { return mem.As[T](panels[done+i][offset:])[:rows] }
	for ; done+4 <= len(panels); done += 4 {
		quads := mem.As[quad[T]](dst)
		joinFour(quads[done/4:], stride/int(unsafe.Sizeof(quads[0])), source(0), source(1), source(2), source(3))
	}
	return done
}

// joinFour stands alone so that its loop has the registers to itself.
//
//go:noinline
func joinFour[T any](dst []quad[T], stride int, a, b, c, d []T) {
	b, c, d = b[:len(a)], c[:len(a)], d[:len(a)]
	for row := range a {
		to := &dst[row*stride]
		to.a = a[row] // one statement for all four would copy them twice
		to.b = b[row]
		to.c = c[row]
		to.d = d[row]
	}
}
