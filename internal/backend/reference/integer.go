package reference

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend/arith"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// Attention over backend.StoreInt8.

func loadF32(b []byte, at int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(b[at:]))
}

func writeHead(tile []byte, lane int, locate func(lane, feature int) (int, int), x []float32) {
	head := arith.RoundHead(x)
	for i, code := range head.Codes {
		at, scaleAt := locate(lane, i)
		tile[at] = byte(code)
		binary.LittleEndian.PutUint32(tile[scaleAt:], math.Float32bits(head.Scale))
	}
}

// attendInIntegers writes one query head's result.
func (kv *keysAndValues) attendInIntegers(y, x []float32, head int, seen sight) {
	query, sums := arith.RoundHead(x), make([]float32, kv.Width)
	query.Scale *= arith.QueryFactor(kv.HeadDim)
	weight := mergeSegments(sums, seen, func(number int, positions []int) ([]float32, arith.Segment) {
		return kv.integerSegment(query, head, number%layout.PagePositions, positions)
	})
	scale(sums, sums, arith.ResultFactor(weight, kv.HeadDim))
	arith.RotateHead(sums)
	copy(y, sums)
}

// integerSegment returns the weighted sum of some positions' values. The first has the given place in its page.
func (kv *keysAndValues) integerSegment(query arith.Head, head, place int, positions []int) (sums []float32, segment arith.Segment) {
	weights := slices.Repeat([]float32{float32(math.Inf(-1))}, place)
	for _, position := range positions {
		weights = append(weights, kv.integerScore(query, head, position))
	}
	segment.Peak, segment.Weight = arith.Softmax(weights)
	sums, weights = make([]float32, kv.Width), weights[place:]
	for len(positions) > 0 {
		n := min(len(positions), layout.PagePositions-place)
		kv.addPage(sums, weights[:n], head, place, positions[:n])
		place, weights, positions = 0, weights[n:], positions[n:]
	}
	return sums, segment
}

func (kv *keysAndValues) integerScore(query arith.Head, head, position int) float32 {
	tile, lane := kv.tile(head, position)
	var sum int32
	for i, code := range query.Codes {
		at, _ := kv.Key(lane, i)
		sum += int32(code) * int32(int8(tile[at]))
	}
	_, scaleAt := kv.Key(lane, 0)
	return arith.Score(sum, loadF32(tile, scaleAt), query.Scale)
}

func (kv *keysAndValues) addPage(sums, weights []float32, head, place int, positions []int) {
	var page [layout.PagePositions]float32
	for i, position := range positions {
		tile, lane := kv.tile(head, position)
		_, scaleAt := kv.Value(lane, 0)
		page[place+i] = weights[i] * loadF32(tile, scaleAt)
	}
	codes, scale := arith.RoundWeights(&page)
	products := make([]int32, len(sums))
	for i, position := range positions {
		tile, lane := kv.tile(head, position)
		for feature := range products {
			at, _ := kv.Value(lane, feature)
			products[feature] += int32(codes[place+i]) * int32(int8(tile[at]))
		}
	}
	for feature, product := range products {
		sums[feature] = arith.FMA(float32(product), scale, sums[feature])
	}
}
