// Package layout holds the sizes and constants that the kernels' generator and their Go twins share.
package layout

// Shapes of the kernels.
const (
	Block        = 32 // inputs that share an activation scale
	Steps        = 8  // runs of four inputs in a block
	QuantPanel   = 32 // output channels packed together, for quantised weights
	DensePanel   = 64 // the same for float weights, keys and values
	DenseRows    = 6  // most rows in one register tile of a float product
	DeltaColumns = 32 // value columns in one strip of a delta rule's state
	Lanes        = 16 // logical lanes of a sum along a row
	PlaneBytes   = QuantPanel * 4
)

// Streams from memory are prefetched twice, at these distances in bytes. A busy core drops some
// prefetches, and each one lost would stall it for a whole memory latency.
const (
	FarAhead  = 16 << 10
	NearAhead = 4 << 10
)

// Byte offsets in the record of one quantised block of activations, after its 32 signed codes.
// The integer sums undo the offset of a weight type's unsigned codes at no cost: they are where
// its dot product starts.
const (
	RecordScale     = 32 // float32
	RecordScaledSum = 36 // float32: scale · Σ codes
	RecordSum8      = 40 // int32: -8 · Σ codes
	RecordSum16     = 44
	RecordSum128    = 48
	RecordHalves32  = 52 // two int32: -32 · Σ codes of each half
	RecordBytes     = 64
)

// Quant describes a packed panel of quantised weights: weight = scale·(code - Offset) + minimum.
//
// A panel is a sequence of groups. A group has QuantPanel float16 scales, as many float16 minima if
// Min, and then its blocks. A block has QuantPanel int8 factors for each of Factors, then its planes.
// A plane holds four bytes for each channel. At 8 bits, plane s has the signed codes of step s.
// Below, plane s has the low nibbles of steps s and s+4, and further planes have the higher bits,
// in the order of the steps from bit 0 up.
type Quant struct {
	Name   string
	Bits   int
	Offset int
	Blocks int  // in a group; with more than one, each has factors for the group's scale and minimum
	Min    bool // has a minimum instead of an offset
	Halves bool // each half of a block has its own factor
}

// Quants lists the layouts that have kernels.
var Quants = [...]Quant{
	{Name: "Q4_0", Bits: 4, Offset: 8, Blocks: 1},
	{Name: "Q4_1", Bits: 4, Min: true, Blocks: 1},
	{Name: "Q5_0", Bits: 5, Offset: 16, Blocks: 1},
	{Name: "Q5_1", Bits: 5, Min: true, Blocks: 1},
	{Name: "Q8_0", Bits: 8, Offset: 128, Blocks: 1},
	{Name: "Q4_K", Bits: 4, Min: true, Blocks: 8},
	{Name: "Q5_K", Bits: 5, Min: true, Blocks: 8},
	{Name: "Q6_K", Bits: 6, Offset: 32, Blocks: 8, Halves: true},
}

// HeaderBytes is the size of a group's scales and minima.
func (q Quant) HeaderBytes() int {
	if q.Min {
		return 4 * QuantPanel
	}
	return 2 * QuantPanel
}

// Factors counts a block's factors: the scale's, then the minimum's or the second half's.
func (q Quant) Factors() int {
	if q.Blocks == 1 {
		return 0
	}
	return 2
}

// BlockBytes is the size of a block's factors and planes.
func (q Quant) BlockBytes() int { return q.Factors()*QuantPanel + q.Bits*PlaneBytes }

// GroupBytes is the size of a whole group.
func (q Quant) GroupBytes() int { return q.HeaderBytes() + q.Blocks*q.BlockBytes() }

// Constants of the conversions and of the exponential.
const (
	QuantFloor = 0x1p-100 // a block with no larger magnitude becomes zeros
	MaxF16     = 65504

	ExpFloor   = -64 // below it the result is 0, which keeps later products out of the subnormals
	ExpCeiling = 80
	Log2E      = 1.44269504088896341
	Rounder    = 0x1.8p23 // adding it rounds to an integer, left in the low bits
	Ln2High    = 0.693359375
	Ln2Low     = -2.12194440e-4
)

// ExpTerms are the Taylor coefficients of the exponential, from the highest power down.
var ExpTerms = [...]float32{1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1}
