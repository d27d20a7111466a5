package quant

import (
	"encoding/binary"
	"math"
)

// CanEncode reports whether Encode writes t.
func (t Type) CanEncode() bool {
	switch t {
	case F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K:
		return true
	}
	return false
}

// Encode writes src, which must be whole blocks, to the start of dst. It allocates nothing and
// gives the same bytes on every architecture. A block that holds an infinity or a NaN gets a NaN
// scale, so that the fault stays visible. It panics unless t.CanEncode.
func Encode(t Type, dst []byte, src []float32) {
	t.mustHold(len(src), len(dst))
	if !t.CanEncode() {
		panic("quant: no encoder for " + t.String())
	}
	switch t {
	case F32:
		for i, x := range src {
			binary.LittleEndian.PutUint32(dst[4*i:4*i+4], math.Float32bits(x))
		}
	case F16:
		for i, x := range src {
			binary.LittleEndian.PutUint16(dst[2*i:2*i+2], Float32ToF16(x))
		}
	case BF16:
		for i, x := range src {
			binary.LittleEndian.PutUint16(dst[2*i:2*i+2], Float32ToBF16(x))
		}
	default:
		for n, size := t.BlockSize(), t.BlockBytes(); len(src) > 0; dst, src = dst[size:], src[n:] {
			encodeBlock(t, dst[:size], src[:n])
		}
	}
}

func encodeBlock(t Type, block []byte, src []float32) {
	clear(block)
	if !allFinite(src) {
		binary.LittleEndian.PutUint16(block[t.geometry().scaleAt:], f16NaN)
		return
	}
	switch t {
	case Q4_0:
		encodeCentred(block, src, 4)
	case Q5_0:
		encodeCentred(block, src, 5)
	case Q4_1:
		encodeOffset(block, src, 4)
	case Q5_1:
		encodeOffset(block, src, 5)
	case Q8_0:
		encodeQ8(block, src)
	case Q4_K:
		encodeOffsetK(block, src, 4)
	case Q5_K:
		encodeOffsetK(block, src, 5)
	case Q6_K:
		encodeQ6K(block, src)
	}
}

func allFinite(src []float32) bool {
	for _, x := range src {
		if math.Float32bits(x)&f32Infinity == f32Infinity {
			return false
		}
	}
	return true
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ f32Sign) }

// peak is the first of the values with the greatest magnitude, with its sign.
func peak(src []float32) float32 {
	best, size := src[0], abs(src[0])
	for _, x := range src {
		if a := abs(x); a > size {
			best, size = x, a
		}
	}
	return best
}

func bounds(src []float32) (low, high float32) {
	low, high = src[0], src[0]
	for _, x := range src {
		if x < low {
			low = x
		}
		if x > high {
			high = x
		}
	}
	return low, high
}

// inverse is 1/scale, or 0 where that is not finite, so that every weight takes the code for zero.
func inverse(scale float32) float32 {
	if inv := 1 / scale; abs(inv) <= math.MaxFloat32 {
		return inv
	}
	return 0
}

// floorCode truncates x into 0…top. It clamps first, NaN to 0, because architectures convert
// floats that are out of range differently.
func floorCode(x float32, top int32) int32 {
	if x >= float32(top) {
		return top
	}
	if x > 0 {
		return int32(x)
	}
	return 0
}
