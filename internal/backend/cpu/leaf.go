package cpu

import (
	"encoding/binary"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/mem"
)

// tile is the number of positions in a page, whose keys are exactly one panel of a dense product.
const (
	tile = backend.PageTokens
	_, _ = uint(tile - layout.DensePanel), uint(layout.DensePanel - tile)
)

// leafFormat describes a leaf: one head's keys and values at some consecutive positions. It holds the
// keys as [feature][position] and then the values as strips of [position][layout.DensePanel features],
// so that both products of attention are dense panels when it has a whole tile. In 8 bits, scales
// follow the codes of each block of keys and of each row of values.
type leafFormat struct {
	storage                    backend.Storage
	headDim, strips            int
	length                     int // in positions
	rowBytes                   int // of layout.DensePanel numbers
	keyBytes, stripBytes, size int
}

func newLeafFormat(storage backend.Storage, headDim, length int) leafFormat {
	f := leafFormat{
		storage: storage, headDim: headDim, strips: ceilDiv(headDim, layout.DensePanel), length: length, rowBytes: 2 * layout.DensePanel,
	}
	if storage == backend.StoreQ8 {
		f.rowBytes = layout.Q8RowBytes
	}
	f.stripBytes = length * f.rowBytes
	f.keyBytes = headDim * f.stripBytes / layout.DensePanel
	f.size = f.keyBytes + f.strips*f.stripBytes
	return f
}

func (f *leafFormat) keys(leaf []byte) []byte { return leaf[:f.keyBytes] }

func (f *leafFormat) values(leaf []byte, strip int) []byte {
	return leaf[f.keyBytes+strip*f.stripBytes:][:f.stripBytes]
}

// writeBytes is what write needs of a worker.
func (f *leafFormat) writeBytes() int { return max(2*f.headDim, kernel.Q8RecordBytes(f.headDim)) }

// write stores one position.
func (f *leafFormat) write(k *kernel.Set, w *worker, leaf []byte, at int, key, value []float32) {
	if f.storage == backend.StoreQ8 {
		f.writeQ8(k, w, leaf, at, key, value)
		return
	}
	writeColumn(k, w, mem.As[uint16](f.keys(leaf))[at:], f.length, key)
	for strip := range f.strips {
		features := value[strip*layout.DensePanel : min((strip+1)*layout.DensePanel, f.headDim)]
		k.ToF16(mem.As[uint16](f.values(leaf, strip)[at*f.rowBytes:]), features)
	}
}

// writeColumn stores x as float16 values that lie stride apart.
func writeColumn(k *kernel.Set, w *worker, dst []uint16, stride int, x []float32) {
	narrow := mem.As[uint16](w.encoded)[:len(x)]
	k.ToF16(narrow, x)
	for i, h := range narrow {
		dst[i*stride] = h
	}
}

func (f *leafFormat) writeQ8(k *kernel.Set, w *worker, leaf []byte, at int, key, value []float32) {
	const blocksInRow = layout.DensePanel / layout.Block
	blocks, stride := f.headDim/layout.Block, f.length
	records := k.ToQ8(w.encoded, key)
	for b := range blocks {
		codes, scale := records.Block(b)
		block := leaf[b*(layout.Block+2)*stride:]
		for i, code := range codes {
			block[i*stride+at] = code
		}
		binary.LittleEndian.PutUint16(block[layout.Block*stride+2*at:], scale)
	}
	records = k.ToQ8(w.encoded, value)
	for b := range blocks {
		codes, scale := records.Block(b)
		row := f.values(leaf, b/blocksInRow)[at*f.rowBytes:]
		copy(row[b%blocksInRow*layout.Block:], codes)
		binary.LittleEndian.PutUint16(row[layout.DensePanel+2*(b%blocksInRow):], scale)
	}
}

// addScores adds the products of some queries and a tile's keys.
func (f *leafFormat) addScores(k *kernel.Set, scores, queries kernel.Rows, rows int, keys, next []byte) {
	if f.storage == backend.StoreQ8 {
		k.AddKeysQ8(scores, queries, rows, keys, next)
	} else {
		k.AddProductF16(scores, queries, rows, keys, next)
	}
}

// addValues adds the weighted rows of a strip.
func (f *leafFormat) addValues(k *kernel.Set, sums, weights kernel.Rows, rows int, values, next []byte) {
	if f.storage == backend.StoreQ8 {
		k.AddValuesQ8(sums, weights, rows, values, next)
	} else {
		k.AddProductF16(sums, weights, rows, values, next)
	}
}
