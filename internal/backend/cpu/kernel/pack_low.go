package kernel

import (
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

// The packers of the types whose codes are one to three plain bits.

// nibbleBytes spreads the four bits of a nibble over four bytes.
func nibbleBytes(nibble uint32) uint32 { return nibble & 15 * 0x00204081 & 0x01010101 }

// bitPlane turns a block's 32 bits, in order, into a plane's word.
func bitPlane(bits uint32) uint32 {
	return byteBits[byte(bits)] | byteBits[byte(bits>>8)]<<2 | byteBits[byte(bits>>16)]<<4 | byteBits[bits>>24]<<6
}

var byteBits = tabulate(func(b uint32) uint32 { return nibbleBytes(b) | nibbleBytes(b>>4)<<1 })

func tabulate[T any](f func(b uint32) T) (table [256]T) {
	for b := range table {
		table[b] = f(uint32(b))
	}
	return table
}

func packQ1(group []byte, channel int, block []byte) {
	planes := putScale(group, channel, block)[4*channel:]
	for n := range 4 {
		le.PutUint32(planes[n*layout.PlaneBytes:], bitPlane(le.Uint32(block[2+4*n:])))
	}
}

func putPair(planes []byte, first, second uint32) {
	p := (*[layout.PlaneBytes + 4]byte)(planes)
	le.PutUint32(p[:], first)
	le.PutUint32(p[layout.PlaneBytes:], second)
}

// packPairs takes bit pairs in order. Each word is a 4×4 matrix of them, to be transposed.
func packPairs(group []byte, channel int, block []byte) {
	planes := putScale(group, channel, block)[4*channel:]
	for n := range len(block) / 8 {
		x := le.Uint64(block[2+8*n:])
		t := (x ^ x>>6) & 0x00cc00cc00cc00cc
		x ^= t | t<<6
		t = (x ^ x>>12) & 0x0000f0f00000f0f0
		x ^= t | t<<12
		putPair(planes[2*n*layout.PlaneBytes:], uint32(x), uint32(x>>32))
	}
}

// putStridedPairs stores block n of 256 bit pairs in the order of Q2_K.
func putStridedPairs(planes, src []byte, n uint) {
	run := (*[32]byte)(src[n/4*32:])
	putPair(planes, gather(run[:], n%4*2, 2), gather(run[16:], n%4*2, 2))
}

func packTQ2(group []byte, channel int, block []byte) {
	planes := putScale(group, channel, block[64:])[4*channel:]
	for n := range uint(8) {
		putStridedPairs(planes[2*n*layout.PlaneBytes:], block, n)
	}
}

func packQ2K(group []byte, channel int, block []byte) {
	minimum := [2]byte{block[82], block[83] ^ 0x80} // the file subtracts it
	dst := putScale(putScale(group, channel, block[80:]), channel, minimum[:])
	for n := range uint(8) {
		putStridedPairs(putFactors(dst, channel, block[2*n], block[2*n+1]), block[16:], n)
		dst = dst[2*layout.QuantPanel+2*layout.PlaneBytes:]
	}
}

func packQ3K(group []byte, channel int, block []byte) {
	dst := putScale(group, channel, block[108:])
	for n := range uint(8) {
		planes := putFactors(dst, channel, byte(quant.Q3KScale(block, int(2*n))), byte(quant.Q3KScale(block, int(2*n+1))))
		putStridedPairs(planes, block[32:], n)
		le.PutUint32(planes[2*layout.PlaneBytes:], gather(block, n, 1)|gather(block[16:], n, 1)<<4)
		dst = dst[2*layout.QuantPanel+3*layout.PlaneBytes:]
	}
}

// trits holds the base-3 digits of each byte, digit n in the low bits of byte n.
var trits = tabulate(func(b uint32) (digits uint64) {
	for n := range 5 {
		digits, b = digits|uint64(b*3>>8)<<(8*n), b*3&255
	}
	return digits
})

// tritColumn joins the digits of bytes that lie four apart, one from each step: byte n of the result
// is a byte of the plane of digit n.
func tritColumn(b *[13]byte) uint64 {
	return trits[b[0]] | trits[b[4]]<<2 | trits[b[8]]<<4 | trits[b[12]]<<6
}

// putTritWords stores the five words that 16 bytes give, stride planes apart.
func putTritWords(planes, src []byte, stride int) {
	for i := range 4 {
		column := tritColumn((*[13]byte)(src[i:]))
		for n := range 5 {
			planes[n*stride*layout.PlaneBytes+i] = byte(column >> (8 * n))
		}
	}
}

func packTQ1(group []byte, channel int, block []byte) {
	planes := putScale(group, channel, block[52:])[4*channel:]
	putTritWords(planes, block, 2)
	putTritWords(planes[layout.PlaneBytes:], block[16:], 2)
	putTritWords(planes[10*layout.PlaneBytes:], block[32:], 1)
	for i, b := range block[48:52] {
		digits := trits[b]
		planes[15*layout.PlaneBytes+i] = byte(digits | digits>>6 | digits>>12 | digits>>18)
	}
}

// packPTQ1's last 48 weights come from runs of eight and of two bytes, so a plane has several digits of each.
func packPTQ1(group []byte, channel int, block []byte) {
	planes := putScale(group, channel, block[26:])[4*channel:]
	putTritWords(planes, block, 1)
	rest := (*[2*layout.PlaneBytes + 4]byte)(planes[5*layout.PlaneBytes:])
	for i := range 4 {
		eight, two := trits[block[16+i]]|trits[block[20+i]]<<2, trits[block[24+i%2]]>>(i/2*8)
		rest[i] = byte(eight | eight>>4)
		rest[layout.PlaneBytes+i] = byte(eight>>16 | eight>>20)
		rest[2*layout.PlaneBytes+i] = byte(eight>>32 | two<<4 | two>>10&0xc0)
	}
}
