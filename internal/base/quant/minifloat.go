package quant

import "math"

// E2M1Levels are twice the values of the four-bit floats. Like GGML, they have no negative zero.
var E2M1Levels = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

// E4M3ToFloat32 widens an eight-bit float exactly.
func E4M3ToFloat32(b uint8) float32 {
	if b&0x7f == 0x7f {
		return float32(math.NaN())
	}
	return F16ToFloat32(uint16(b&0x80)<<8|uint16(b&0x7f)<<7) * 256
}

// MXFP4Step is what multiplies E2M1Levels in a block with the given exponent.
func MXFP4Step(exponent uint8) float32 {
	if exponent < 2 {
		return math.Float32frombits(1 << 21 << exponent)
	}
	return math.Float32frombits(uint32(exponent-1) << 23)
}

// NVFP4Step is the same for an NVFP4 scale: an E4M3 whose sign is ignored and whose NaN reads as 0.
func NVFP4Step(scale uint8) float32 {
	if scale == 0x7f {
		return 0
	}
	return F16ToFloat32(uint16(scale&0x7f)<<7) * 128
}

// NVFP4: four scales, then four runs of 16 codes.
func (u *Unpacked) nvfp4(block []byte) {
	for run, scale := range block[:4] {
		u.nibbles(16*run, block[4+8*run:][:8], &E2M1Levels, NVFP4Step(scale))
	}
}

func decodeFP8(dst []float32, block []byte) {
	scale := math.Float32frombits(le.Uint32(block))
	for j, b := range block[4:] {
		dst[j] = E4M3ToFloat32(b) * scale
	}
}
