package quant

import (
	"encoding/binary"
	"math"
)

const (
	f32Sign     = 0x80000000
	f32Infinity = 0x7f800000
	f16Infinity = 0x7c00
	f16NaN      = 0x7e00
	rebias      = (127 - 15) << 23 // from an F16 exponent to a float32 one
)

// F16ToFloat32 widens an IEEE half exactly.
func F16ToFloat32(h uint16) float32 {
	magnitude := uint32(h & 0x7fff)
	bits := magnitude<<13 + rebias
	if magnitude >= f16Infinity {
		bits += rebias
	} else if magnitude < 0x400 {
		bits = math.Float32bits(float32(magnitude) * 0x1p-24)
	}
	return math.Float32frombits(bits | uint32(h&0x8000)<<16)
}

// Float32ToF16 rounds to the nearest IEEE half, ties to even. It keeps subnormals, overflows to
// infinity and makes a NaN quiet, as the conversion instructions of x86 and ARM do.
func Float32ToF16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign := uint16(bits >> 16 & 0x8000)
	bits &^= f32Sign
	switch {
	case bits > f32Infinity:
		return sign | f16NaN | uint16(bits>>13&0x3ff)
	case bits >= (127+16)<<23:
		return sign | f16Infinity
	case bits < (127-14)<<23:
		// Floats just above 0.5 are 2⁻²⁴ apart, as subnormal halves are, so the sum does the rounding.
		return sign | uint16(math.Float32bits(math.Float32frombits(bits)+0.5)&0x7ff)
	}
	return sign | uint16((bits-rebias+0xfff+bits>>13&1)>>13)
}

// BF16ToFloat32 widens a bfloat16 exactly.
func BF16ToFloat32(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// Float32ToBF16 rounds to the nearest bfloat16, ties to even. It keeps subnormals and makes a NaN quiet.
func Float32ToBF16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&^f32Sign > f32Infinity {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func loadHalf(src []byte) float32 { return F16ToFloat32(binary.LittleEndian.Uint16(src)) }

// storeHalf returns the value as it will be read back.
func storeHalf(dst []byte, f float32) float32 {
	h := Float32ToF16(f)
	binary.LittleEndian.PutUint16(dst, h)
	return F16ToFloat32(h)
}
