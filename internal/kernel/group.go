package kernel

import (
	"encoding/binary"

	"github.com/idem-llm/idem/internal/kernel/layout"
	"github.com/idem-llm/idem/internal/quant"
)

// group is one channel's share of a packed group, which is one GGML block.
type group struct {
	scale, minimum uint16 // float16
	factors        [8][2]int8
	codes          [8]steps
}

// steps holds a block's codes, a byte each: unsigned, or signed if they have 8 bits.
type steps [layout.Steps]uint32

const nibbles = 0x0f0f0f0f

var le = binary.LittleEndian

// read takes apart one block in its file's format.
func (g *group) read(t quant.Type, b []byte) {
	switch t {
	case quant.Q8_0:
		g.scale = le.Uint16(b)
		b = b[2:34]
		for s := range g.codes[0] {
			g.codes[0][s] = le.Uint32(b[4*s:])
		}
	case quant.Q4_K, quant.Q5_K:
		g.readK(b, t == quant.Q5_K)
	case quant.Q6_K:
		g.readQ6K(b)
	default:
		g.readLegacy(b, t == quant.Q4_1 || t == quant.Q5_1)
	}
}

func (g *group) readLegacy(b []byte, hasMinimum bool) {
	g.scale, b = le.Uint16(b), b[2:]
	if hasMinimum {
		g.minimum, b = le.Uint16(b), b[2:]
	}
	codes, low := &g.codes[0], b[len(b)-16:]
	for s := range 4 {
		word := le.Uint32(low[4*s:])
		codes[s], codes[s+4] = word&nibbles, word>>4&nibbles
	}
	if len(b) > 16 {
		fifth := le.Uint32(b)
		for s := range codes {
			codes[s] |= (fifth >> (4 * s) & 15 * 0x00204081 & 0x01010101) << 4 // four bits, to four bytes
		}
	}
}

func (g *group) readK(b []byte, hasFifth bool) {
	g.scale, g.minimum = le.Uint16(b), le.Uint16(b[2:])^0x8000 // the file subtracts its minimum
	six := b[4:16]
	for i := range 4 {
		g.factors[i] = [2]int8{int8(six[i] & 63), int8(six[i+4] & 63)}
		g.factors[i+4] = [2]int8{int8(six[i+8]&15 | six[i]>>6<<4), int8(six[i+8]>>4 | six[i+4]>>6<<4)}
	}
	low := b[len(b)-128:]
	for block := 0; block < 8; block += 2 {
		for s := range layout.Steps {
			word := le.Uint32(low[16*block+4*s:])
			g.codes[block][s], g.codes[block+1][s] = word&nibbles, word>>4&nibbles
		}
	}
	if hasFifth {
		for s := range layout.Steps {
			fifth := le.Uint32(b[16+4*s:])
			for block := range g.codes {
				g.codes[block][s] |= fifth >> block & 0x01010101 << 4
			}
		}
	}
}

func (g *group) readQ6K(b []byte) {
	g.scale = le.Uint16(b[208:])
	for block := range g.codes {
		half, quarter := block/4, block%4
		low, high := b[64*half+32*(quarter%2):][:32], b[128+32*half:][:32]
		g.factors[block] = [2]int8{int8(b[192+2*block]), int8(b[193+2*block])}
		for s := range layout.Steps {
			g.codes[block][s] = le.Uint32(low[4*s:])>>(quarter&2*2)&nibbles | le.Uint32(high[4*s:])>>(2*quarter&7)&0x03030303<<4
		}
	}
}

// pack writes g as one channel of a packed group.
func (g *group) pack(q *layout.Quant, dst []byte, channel int) {
	le.PutUint16(dst[2*channel:], g.scale)
	if q.Min {
		le.PutUint16(dst[2*(layout.QuantPanel+channel):], g.minimum)
	}
	dst = dst[q.HeaderBytes():]
	for block := range q.Blocks {
		if q.Factors() > 0 {
			dst[channel], dst[layout.QuantPanel+channel] = byte(g.factors[block][0]), byte(g.factors[block][1])
			dst = dst[2*layout.QuantPanel:]
		}
		c, planes := &g.codes[block], dst[4*channel:]
		dst = dst[q.Bits*layout.PlaneBytes:]
		if q.Bits == 8 {
			for s, word := range c {
				le.PutUint32(planes[s*layout.PlaneBytes:], word)
			}
			continue
		}
		for s := range 4 {
			le.PutUint32(planes[s*layout.PlaneBytes:], c[s]&nibbles|c[s+4]&nibbles<<4)
		}
		if extra := q.Bits - 4; extra > 0 {
			var high [2]uint32
			for s, word := range c {
				high[s*extra>>3&1] |= word >> 4 & nibbles << (s * extra & 7)
			}
			for n, word := range high[:extra] {
				le.PutUint32(planes[(4+n)*layout.PlaneBytes:], word)
			}
		}
	}
}

// block is 32 weights of one channel: scales[half]·codes[i] + minimum.
type block struct {
	scales  [2]float32
	minimum float32
	codes   [layout.Block]int32
}

// unpack reads the nth block of one channel from a packed group.
func (b *block) unpack(q *layout.Quant, src []byte, n, channel int) {
	first := quant.F16ToFloat32(le.Uint16(src[2*channel:]))
	second := first
	if q.Min {
		second = quant.F16ToFloat32(le.Uint16(src[2*(layout.QuantPanel+channel):]))
	}
	src = src[q.HeaderBytes()+n*q.BlockBytes():]
	if q.Factors() > 0 {
		first *= float32(int8(src[channel]))
		second *= float32(int8(src[layout.QuantPanel+channel]))
	}
	b.scales, b.minimum = [2]float32{first, second}, 0
	if q.Min {
		b.scales[1], b.minimum = first, second
	}
	planes, extra := src[q.Factors()*layout.QuantPanel+4*channel:], q.Bits-4
	for i := range b.codes {
		s, at := i/4, i%4
		if q.Bits == 8 {
			b.codes[i] = int32(int8(planes[s*layout.PlaneBytes+at]))
			continue
		}
		code := planes[s%4*layout.PlaneBytes+at] >> (s / 4 * 4) & 15
		if extra > 0 {
			code |= planes[(4+s*extra/8)*layout.PlaneBytes+at] >> (s * extra % 8) & (1<<extra - 1) << 4
		}
		b.codes[i] = int32(code) - int32(q.Offset)
	}
}
