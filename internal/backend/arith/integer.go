package arith

import (
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend/layout"
)

// Integer attention. Both products are exact integer sums of bytes, between which lies the usual Softmax.

// HeadWidth is a head's size with the zeros that fill its last layout.Block.
func HeadWidth(dim int) int { return (dim + layout.Block - 1) &^ (layout.Block - 1) }

// HeadRotation is the size of a head's Hadamard transforms: the largest power of two that divides its width.
func HeadRotation(dim int) int { return HeadWidth(dim) & -HeadWidth(dim) }

// RotateHead spreads the outliers of a head of full width. Done twice, it multiplies by HeadRotation.
func RotateHead(x []float32) {
	for part := range slices.Chunk(x, HeadRotation(len(x))) {
		Hadamard(part)
	}
}

// Head is a query, key or value: rotated, and rounded to ±127 with one scale.
type Head struct {
	Codes []int8
	Scale float32
}

// HeadScale returns a head's scale and the factor that gives its codes, from its largest magnitude. The
// factor is 0 if the codes are all zeros: below layout.QuantFloor, and with the NaN scale of what is not finite.
func HeadScale(largest float32) (scale, inverse float32) {
	switch {
	case largest < layout.QuantFloor:
		return 0, 0
	case largest <= math.MaxFloat32:
		return largest / 127, 127 / largest
	default:
		return float32(math.NaN()), 0
	}
}

// Largest is the greatest magnitude in x, or NaN if there is one.
func Largest(x []float32) float32 {
	var bits uint32
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&^(1<<31))
	}
	return math.Float32frombits(bits)
}

// Code rounds x·inverse to the nearest integer, the even one on a tie.
func Code(x, inverse float32) int32 { return int32(math.RoundToEven(float64(float32(x * inverse)))) }

// RoundHead rotates and rounds a key or a value.
func RoundHead(x []float32) Head {
	rotated := make([]float32, HeadWidth(len(x)))
	copy(rotated, x)
	RotateHead(rotated)
	scale, inverse := HeadScale(Largest(rotated))
	h := Head{make([]int8, len(rotated)), scale}
	for i := 0; inverse != 0 && i < len(rotated); i++ {
		h.Codes[i] = int8(Code(rotated[i], inverse))
	}
	return h
}

// QueryFactor multiplies the scale of a rounded query. It is attention's 1/√dim, and undoes the gain of the rotations.
func QueryFactor(dim int) float32 { return InverseRoot(dim) / float32(HeadRotation(dim)) }

// Score scales the sum of the products of a query's codes and a key's.
func Score(sum int32, keyScale, queryScale float32) float32 {
	return float32(float32(float32(sum)*keyScale) * queryScale)
}

// RoundWeights rounds the weights of one page to bytes without sign. Each is what Softmax gave its position
// times the scale of the value there, or +0 if the row does not see that position. A page then adds
// FMA(float(Σ code·value), scale, sum) to each feature's sum, which starts at +0 in each segment.
//
// The scale follows the heaviest group, which is two neighbouring lanes, and not the heaviest weight. That lets a
// machine without dot products add a group's products in 16 bits; see layout.WeightLimit.
func RoundWeights(weights *[layout.PagePositions]float32) (codes [layout.PagePositions]uint8, scale float32) {
	var sums lanes
	for i, w := range weights {
		sums[i%len(sums)] += w
	}
	var groups [len(sums) / 2]float32
	for i := range groups {
		groups[i] = sums[2*i] + sums[2*i+1]
	}
	heaviest := Largest(groups[:])
	if heaviest < layout.QuantFloor {
		return codes, 0
	}
	inverse := layout.WeightLimit / heaviest
	for i, w := range weights {
		codes[i] = uint8(Code(w, inverse)) // with a NaN among them machines differ here, but the scale is NaN too
	}
	return codes, heaviest * (1. / layout.WeightLimit)
}

// ResultFactor multiplies a row's merged sums, which RotateHead then turns back.
func ResultFactor(weight float32, dim int) float32 { return 1 / weight / float32(HeadRotation(dim)) }
