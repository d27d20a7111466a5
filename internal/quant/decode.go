package quant

import (
	"encoding/binary"
	"math"
)

// Decode fills dst, which must be whole blocks, from the start of src. It allocates nothing.
func Decode(t Type, dst []float32, src []byte) {
	t.mustHold(len(dst), len(src))
	switch t {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i : 4*i+4]))
		}
	case F16:
		for i := range dst {
			dst[i] = F16ToFloat32(binary.LittleEndian.Uint16(src[2*i : 2*i+2]))
		}
	case BF16:
		for i := range dst {
			dst[i] = BF16ToFloat32(binary.LittleEndian.Uint16(src[2*i : 2*i+2]))
		}
	default:
		for n, size := t.BlockSize(), t.BlockBytes(); len(dst) > 0; dst, src = dst[n:], src[size:] {
			decodeBlock(t, dst[:n], src[:size])
		}
	}
}

// decodeBlock is a switch because a call through a table would move callers' buffers to the heap.
func decodeBlock(t Type, dst []float32, block []byte) {
	switch t {
	case Q4_0:
		decodeCentred(dst, block, 4)
	case Q5_0:
		decodeCentred(dst, block, 5)
	case Q4_1:
		decodeOffset(dst, block, 4)
	case Q5_1:
		decodeOffset(dst, block, 5)
	case Q8_0:
		decodeQ8(dst, block)
	case Q4_K:
		decodeOffsetK(dst, block, 4)
	case Q5_K:
		decodeOffsetK(dst, block, 5)
	case Q6_K:
		decodeQ6K(dst, block)
	}
}
