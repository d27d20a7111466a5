package kernel

import (
	"math"

	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

// The packers of the four- and eight-bit floats.

func packMXFP4(group []byte, c int, block []byte) {
	putPlanes(putByte(group, c, block[0])[4*c:], block[1:])
}

// nvfp4Scales has no sign, and 0 for NaN.
var nvfp4Scales = tabulate(func(b uint32) byte { return byte(quant.Float32ToF16(quant.NVFP4Step(byte(b))/128) >> 7) })

func packNVFP4(dst []byte, c int, block []byte) {
	for n := range 2 {
		planes := putFactors(dst, c, nvfp4Scales[block[2*n]], nvfp4Scales[block[2*n+1]])
		first, second := le.Uint64(block[4+16*n:]), le.Uint64(block[12+16*n:])
		putWords(planes, first&nibbles|second&nibbles<<4, first>>4&nibbles|second&^nibbles)
		dst = dst[2*byteField+4*layout.PlaneBytes:]
	}
}

// raisedFloats holds, for each number of octaves, the packed form of each E4M3 raised by as many.
var raisedFloats = func() (tables [16][256]byte) {
	for octaves := range tables {
		tables[octaves] = tabulate(func(b uint32) byte {
			raised := byte(quant.Float32ToF16(quant.E4M3ToFloat32(byte(b&0x7f))*float32(int(1)<<octaves)/256) >> 7)
			return raised>>3<<4 | byte(b>>7<<3) | raised&7
		})
	}
	return tables
}()

// packFP8 is explained with layout.FloatDigits.
func packFP8(group []byte, c int, block []byte) {
	const nan = 0x7f
	src := (*[64]byte)(block[4:])
	var largest uint32
	for _, b := range src {
		largest = max(largest, uint32(b&0x7f))
	}
	// A mantissa of all ones would become NaN at the top exponent, so that group stays an octave lower.
	octaves := (nan - 1 - min(largest, nan-1)) / 8
	scale := math.Float32frombits(le.Uint32(block)) / float32(int(1)<<octaves)
	if largest == nan {
		scale = float32(math.NaN())
	}
	dst, raised := putWord(group, c, math.Float32bits(scale)), &raisedFloats[octaves]
	for at := 0; at < len(src); at += 4 {
		b := (*[4]byte)(src[at:])
		dst = putWord(dst, c, uint32(raised[b[0]])|uint32(raised[b[1]])<<8|uint32(raised[b[2]])<<16|uint32(raised[b[3]])<<24)
	}
}
