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
	case Q2_K:
		decodeQ2K(dst, block)
	case Q3_K:
		decodeQ3K(dst, block)
	case IQ4_NL:
		decodeNibbles(dst, block[2:], &IQ4Levels, loadHalf(block))
	case IQ4_XS:
		decodeIQ4XS(dst, block)
	case IQ3_S:
		decodeIQ3S(dst, block)
	case IQ3_XXS:
		decodeIQ3XXS(dst, block)
	case IQ2_S:
		decodeIQ2S(dst, block)
	case IQ2_XS:
		decodeIQ2XS(dst, block)
	case IQ2_XXS:
		decodeIQ2XXS(dst, block)
	case IQ1_S:
		decodeIQ1S(dst, block)
	case IQ1_M:
		decodeIQ1M(dst, block)
	case NVFP4:
		decodeNVFP4(dst, block)
	case FP8:
		decodeFP8(dst, block)
	case MXFP4:
		decodeNibbles(dst, block[1:], &E2M1Levels, MXFP4Step(block[0]))
	case Q1_0:
		decodeSigns(dst, block)
	case Q2_0, PQ2_0, TQ2_0:
		decodePairs(t, dst, block)
	case TQ1_0, PTQ1_0:
		decodeTrits(t, dst, block)
	}
}
