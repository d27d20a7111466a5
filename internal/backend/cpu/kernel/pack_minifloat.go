package kernel

import (
	"math"

	"github.com/idem-llm/idem/internal/backend/arith"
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

func packFP8(group []byte, c int, block []byte) {
	scale, floats := arith.RaiseFP8(block)
	dst := putWord(group, c, math.Float32bits(scale))
	for at := 0; at < len(floats); at += 4 {
		dst = putWord(dst, c, le.Uint32(floats[at:]))
	}
}
