package kernel

import (
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

// The packers of the types whose codes are looked up.

// signBits spreads the eight signs of a block's first two steps, and evenSignBits the seven that imply them.
var (
	signBits     = tabulate(func(b uint32) uint32 { return nibbleBytes(b) | nibbleBytes(b>>4)<<layout.SignPlace(1) })
	evenSignBits = tabulate(func(b uint32) uint32 { return signBits[quant.EvenSigns(b)] })
)

// signPlane takes the four runs of signs that lie width bits apart in a word.
func signPlane(spread *[256]uint32, word uint32, width uint) uint32 {
	return spread[byte(word)] | spread[byte(word>>width)]<<1 | spread[byte(word>>(2*width))]<<2 | spread[byte(word>>(3*width))]<<3
}

func packIQ1S(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	for n := range 8 {
		word := le.Uint16(block[34+2*n:])
		high := word&7 | word&0o70<<1 | word&0o700<<2 | word&0o7000<<3 | word>>15*0x8888
		dst = putWord(putHalfWord(putNibble(dst, c, byte(word>>12&7)), c, high), c, le.Uint32(block[2+4*n:]))
	}
}

func packIQ1M(group []byte, c int, block []byte) {
	dst := putHalfWord(group, c, quant.IQ1MScale(block))
	for n := range 8 {
		factors := byte(le.Uint16(block[48+n/2*2:]) >> (n % 2 * 6))
		dst = putByte(dst, c, factors&7|factors&0o70<<1)
		dst = putWord(putHalfWord(dst, c, le.Uint16(block[32+2*n:])), c, le.Uint32(block[4*n:]))
	}
}

func packIQ2XXS(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	for n := range 8 {
		word := le.Uint32(block[6+8*n:])
		dst = putWord(putNibble(dst, c, byte(word>>28)), c, le.Uint32(block[2+8*n:]))
		dst = putWord(dst, c, signPlane(&evenSignBits, word, 7))
	}
}

// evenBytes joins bytes 0, 2, 4 and 6.
func evenBytes(x uint64) uint32 {
	x &= 0x00ff00ff00ff00ff
	x |= x >> 8
	return uint32(x&0xffff | x>>16&0xffff0000)
}

func packIQ2XS(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	for n := range 8 {
		words := le.Uint64(block[2+8*n:])
		high := evenBytes(words>>8) & 0x01010101 * 0x01020408 >> 24 // four bytes, to four bits
		dst = putWord(putNibble(putByte(dst, c, block[66+n]), c, byte(high)), c, evenBytes(words))
		dst = putWord(dst, c, signPlane(&evenSignBits, evenBytes(words>>9), 8))
	}
}

func packIQ2S(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	for n := range 8 {
		dst = putWord(putByte(putByte(dst, c, block[74+n]), c, block[66+n]), c, le.Uint32(block[2+4*n:]))
		dst = putWord(dst, c, signPlane(&signBits, le.Uint32(block[34+4*n:]), 8))
	}
}

func packIQ3XXS(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	for n := range 8 {
		word := le.Uint32(block[66+4*n:])
		dst = putNibble(dst, c, byte(word>>28))
		dst = putWord(putWord(dst, c, le.Uint32(block[2+8*n:])), c, le.Uint32(block[6+8*n:]))
		dst = putWord(dst, c, signPlane(&evenSignBits, word, 7))
	}
}

func packIQ3S(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	for n := range 8 {
		dst = putByte(putNibble(dst, c, block[106+n/2]>>(n%2*4)), c, block[66+n])
		dst = putWord(putWord(dst, c, le.Uint32(block[2+8*n:])), c, le.Uint32(block[6+8*n:]))
		dst = putWord(dst, c, signPlane(&signBits, le.Uint32(block[74+4*n:]), 8))
	}
}

func packIQ4XS(group []byte, c int, block []byte) {
	dst := putScale(group, c, block)
	pairs, lows := le.Uint16(block[2:]), le.Uint32(block[4:])
	for n := range 8 {
		dst = putByte(dst, c, byte(lows>>(4*n)&15)|byte(pairs>>(2*n)&3<<4)-32)
		putPlanes(dst[4*c:], block[8+16*n:])
		dst = dst[4*layout.PlaneBytes:]
	}
}
