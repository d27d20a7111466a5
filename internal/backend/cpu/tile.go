package cpu

import (
	"encoding/binary"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/mem"
)

// A page's keys are exactly one panel of a dense product, and so is a strip of its values.
const (
	pageTokens = backend.PageTokens

	_, _ = uint(pageTokens - layout.DensePanel), uint(layout.DensePanel - pageTokens)
	_, _ = uint(backend.StripFeatures - layout.DensePanel), uint(layout.DensePanel - backend.StripFeatures)
)

// tileFormat reads and writes the tiles of a backend.KVFormat.
type tileFormat struct{ backend.KVFormat }

func (f *tileFormat) keys(tile []byte) []byte { return tile[:f.KeyBytes] }

func (f *tileFormat) values(tile []byte, strip int) []byte {
	return tile[f.KeyBytes+strip*f.StripBytes:][:f.StripBytes]
}

// writeBytes is what write needs of a worker.
func (f *tileFormat) writeBytes() int {
	if f.Storage == backend.StoreInt8 {
		return 5 * f.Width // the floats of a head and its codes
	}
	return max(2*f.HeadDim, kernel.Q8RecordBytes(f.HeadDim))
}

// write stores one position.
func (f *tileFormat) write(k *kernel.Set, w *worker, tile []byte, at int, key, value []float32) {
	switch f.Storage {
	case backend.StoreQ8:
		f.writeQ8(k, w, tile, at, key, value)
	case backend.StoreInt8:
		f.writeInt8(k, w, tile, at, key, value)
	default:
		f.writeF16(k, w, tile, at, key, value)
	}
}

func (f *tileFormat) writeF16(k *kernel.Set, w *worker, tile []byte, at int, key, value []float32) {
	writeColumn(k, w, mem.As[uint16](f.keys(tile))[at:], f.Length, key)
	for strip := range f.Strips {
		features := value[strip*layout.DensePanel : min((strip+1)*layout.DensePanel, f.HeadDim)]
		k.ToF16(mem.As[uint16](f.values(tile, strip)[at*f.RowBytes:]), features)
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

func (f *tileFormat) writeQ8(k *kernel.Set, w *worker, tile []byte, at int, key, value []float32) {
	records := k.ToQ8(w.encoded, key)
	for b := range f.HeadDim / backend.Q8Block {
		codes, scale := records.Block(b)
		first, scaleAt := f.Key(at, b*backend.Q8Block)
		for i, code := range codes {
			tile[first+i*f.Length] = code
		}
		binary.LittleEndian.PutUint16(tile[scaleAt:], scale)
	}
	records = k.ToQ8(w.encoded, value)
	for b := range f.HeadDim / backend.Q8Block {
		codes, scale := records.Block(b)
		first, scaleAt := f.Value(at, b*backend.Q8Block)
		copy(tile[first:], codes)
		binary.LittleEndian.PutUint16(tile[scaleAt:], scale)
	}
}

// addScores adds the products of some queries and a panel of keys.
func (f *tileFormat) addScores(k *kernel.Set, scores, queries kernel.Rows, rows int, keys, next []byte) {
	if f.Storage == backend.StoreQ8 {
		k.AddKeysQ8(scores, queries, rows, keys, next)
	} else {
		k.AddProductF16(scores, queries, rows, keys, next)
	}
}

// addValues adds the weighted rows of a strip.
func (f *tileFormat) addValues(k *kernel.Set, sums, weights kernel.Rows, rows int, values, next []byte) {
	switch {
	case f.Storage == backend.StoreQ8:
		k.AddValuesQ8(sums, weights, rows, values, next)
	case f.HeadDim <= backend.StripFeatures/2: // the rest is padding
		k.AddHalfF16(sums, weights, rows, values, next)
	default:
		k.AddProductF16(sums, weights, rows, values, next)
	}
}
