package cpu

import (
	"math/bits"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/mem"
)

// The tiles of backend.StoreInt8. A product takes a whole page, so a page that lies in several tiles is put together first.

const (
	wordLanes = backend.Int8Word

	_, _ = uint(pageTokens - layout.PagePositions), uint(layout.PagePositions - pageTokens)
	_, _ = uint(backend.Int8Strip - layout.Block), uint(layout.Block - backend.Int8Strip)
)

func (f *tileFormat) writeInt8(k *kernel.Set, w *worker, tile []byte, at int, key, value []float32) {
	room, codes := mem.As[float32](w.encoded[:4*f.Width]), w.encoded[4*f.Width:][:f.Width]
	first, scaleAt := f.Key(at, 0)
	mem.As[float32](tile[scaleAt:])[0] = k.RoundHead(codes, room, key)
	column := mem.As[uint32](tile[first:])
	for i, word := range mem.As[uint32](codes) {
		column[i*f.Length] = word
	}
	first, scaleAt = f.Value(at, 0)
	mem.As[float32](tile[scaleAt:])[0] = k.RoundHead(codes, room, value)
	for strip := range f.Strips {
		row, stride := tile[first+strip*f.StripBytes:], f.WordLanes()
		for i, code := range codes[strip*backend.Int8Strip:][:backend.Int8Strip] {
			row[i*stride] = code
		}
	}
}

// pageKeyBytes is KeyBytes for a tile of a whole page.
func (f *tileFormat) pageKeyBytes() int { return f.KeyBytes / f.Length * pageTokens }

// keyRows is how many rows of a word for each lane precede the values: the scales count too.
func (f *tileFormat) keyRows() int { return f.KeyBytes / f.Length / 4 }

// joinKeys puts the scales and keys of as many tiles as fill a page, or fewer, side by side.
func (f *tileFormat) joinKeys(dst []byte, tiles [][]byte) {
	interleave(dst, layout.KeyStepBytes, tiles, 0, 4*f.Length, f.keyRows())
}

// joinValues does the same for their values.
func (f *tileFormat) joinValues(dst []byte, tiles [][]byte) {
	const stripBytes = pageTokens * backend.Int8Strip
	if f.Length >= wordLanes {
		interleave(dst, stripBytes, tiles, f.KeyBytes, f.StripBytes, f.Strips)
		return
	}
	for i, tile := range tiles {
		lane := i * f.Length
		for strip := range f.Strips {
			words := dst[strip*stripBytes+lane/wordLanes*layout.ValueStepBytes+lane%wordLanes:]
			for feature := range backend.Int8Strip {
				copy(words[feature*wordLanes:], f.values(tile, strip)[feature*f.Length:][:f.Length])
			}
		}
	}
}

// moveKeys copies the scales and keys of n lanes between tiles of a whole page.
func (f *tileFormat) moveKeys(dst []byte, to int, src []byte, from, n int) {
	for at := 0; at < f.KeyBytes; at += layout.KeyStepBytes {
		copy(dst[at+4*to:], src[at+4*from:][:4*n])
	}
}

// moveValues does the same between their values, as many lanes at a time as share a word on both sides.
func (f *tileFormat) moveValues(dst []byte, to int, src []byte, from, n int) {
	for n > 0 {
		count := min(n, wordLanes-to%wordLanes, wordLanes-from%wordLanes)
		if count == wordLanes {
			count = n &^ (wordLanes - 1)
		}
		for strip := 0; strip < len(src); strip += f.StripBytes {
			into, outOf := dst[strip+to/wordLanes*layout.ValueStepBytes:], src[strip+from/wordLanes*layout.ValueStepBytes:]
			if count >= wordLanes {
				copy(into, outOf[:count*backend.Int8Strip])
			} else {
				moveLanes(mem.As[uint64](into[:layout.ValueStepBytes]), to%wordLanes, mem.As[uint64](outOf), from%wordLanes, count)
			}
		}
		to, from, n = to+count, from+count, n-count
	}
}

// moveLanes copies n bytes of every word, two words at a time.
func moveLanes(dst []uint64, to int, src []uint64, from, n int) {
	mask := (uint64(1)<<(8*n) - 1) << (8 * to) * (1<<32 + 1)
	for i, words := range src[:len(dst)] {
		dst[i] = dst[i]&^mask | bits.RotateLeft64(words, 8*(to-from))&mask
	}
}
