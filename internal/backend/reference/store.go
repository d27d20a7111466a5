package reference

import (
	"encoding/binary"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/base/quant"
)

// keysAndValues is one op's state, as a span's rows see it.
type keysAndValues struct {
	backend.KVFormat
	regions [][]byte // for each PageTokens positions, the op's part of their page, or a ring
}

// store keeps the span's keys and values. Every row reads them from there, its own too.
func (s *span) store(op backend.Store) *keysAndValues {
	kv := &keysAndValues{KVFormat: op.Format()}
	for first := 0; first < s.run.End(); first += backend.PageTokens {
		switch {
		case op.Window == 0:
			kv.regions = append(kv.regions, s.page(first))
		case s.entry > 0 && first+backend.PageTokens > s.run.Start: // or a later row would overwrite what an earlier one sees
			kv.regions = append(kv.regions, slices.Clone(s.slot))
		default:
			kv.regions = append(kv.regions, s.slot)
		}
	}
	if op.K == backend.None {
		return kv
	}
	for row := range s.to - s.from {
		for head := range op.KVHeads {
			tile, lane := kv.tile(head, s.position(row))
			kv.write(tile, lane, kv.Key, s.values[op.K][row][head*op.HeadDim:][:op.HeadDim])
			kv.write(tile, lane, kv.Value, s.values[op.V][row][head*op.HeadDim:][:op.HeadDim])
		}
		if op.Index != nil {
			s.storeBlockKey(op.Index, &kv.KVFormat, row)
		}
	}
	return kv
}

func (kv *keysAndValues) tile(head, position int) (tile []byte, lane int) {
	return kv.regions[position/backend.PageTokens][kv.Tile(head, position):], position % kv.Length
}

func loadF16(b []byte, at int) float32     { return quant.F16ToFloat32(binary.LittleEndian.Uint16(b[at:])) }
func storeF16(b []byte, at int, x float32) { binary.LittleEndian.PutUint16(b[at:], arith.ToF16(x)) }

func (kv *keysAndValues) write(tile []byte, lane int, locate func(lane, feature int) (int, int), x []float32) {
	if kv.Storage == backend.StoreInt8 {
		writeHead(tile, lane, locate, x)
		return
	}
	var block arith.Activations
	for i := range x {
		at, scaleAt := locate(lane, i)
		if kv.Storage == backend.StoreF16 {
			storeF16(tile, at, x[i])
			continue
		}
		if i%backend.Q8Block == 0 {
			block = arith.Quantise(x[i:])
			storeF16(tile, scaleAt, block.Scale)
		}
		tile[at] = byte(block.Codes[i%backend.Q8Block])
	}
}

func (kv *keysAndValues) score(query []float32, head, position int) (score float32) {
	tile, lane := kv.tile(head, position)
	var sum float32 // of a block's bare codes
	for i, q := range query {
		at, scaleAt := kv.Key(lane, i)
		if kv.Storage == backend.StoreF16 {
			score = arith.FMA(loadF16(tile, at), q, score)
			continue
		}
		sum = arith.FMA(float32(int8(tile[at])), q, sum)
		if (i+1)%backend.Q8Block == 0 {
			score, sum = arith.FMA(sum, loadF16(tile, scaleAt), score), 0
		}
	}
	return score
}

func (kv *keysAndValues) addValue(sums []float32, weight float32, head, position int) {
	tile, lane := kv.tile(head, position)
	for i := range sums {
		if at, scaleAt := kv.Value(lane, i); kv.Storage == backend.StoreF16 {
			sums[i] = arith.FMA(loadF16(tile, at), weight, sums[i])
		} else { // the product of a code and its scale is exact
			sums[i] = arith.FMA(float32(int8(tile[at]))*loadF16(tile, scaleAt), weight, sums[i])
		}
	}
}

// storeBlockKey adds a row to the open block's sum, and keeps the block's key if that completes it.
func (s *span) storeBlockKey(x *backend.Index, format *backend.KVFormat, row int) {
	sum, position := mem.As[float32](s.slot), s.position(row)
	if position%x.Block == 0 {
		clear(sum)
	}
	for i, raw := range s.values[x.K][row] {
		sum[i] += raw
	}
	if (position+1)%x.Block != 0 {
		return
	}
	key := make([]float32, len(sum))
	scale(key, sum, 1/float32(x.Block))
	arith.Norm(key, key, x.KeyGain, x.Eps)
	rotate(key, s.run.Coordinates(position+1-x.Block), x.Axes, x.Freqs, x.Scale)
	for i, feature := range key {
		storeF16(s.page(position), format.BlockKey(position, i), feature)
	}
}
