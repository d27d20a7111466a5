package quant

import (
	"encoding/binary"
	"math/bits"
)

// The table types keep, for each run of four or eight weights, the index of a point in a Grid. A block
// has 256 weights, one half d, and a small integer s for each 16 or 32, which stands for 2s+1.

var le = binary.LittleEndian

// EvenSigns completes seven sign bits with the eighth, which makes their number even.
func EvenSigns(seven uint32) uint8 {
	s := uint8(seven & 127)
	return s | uint8(bits.OnesCount8(s))<<7
}

// decode writes one point; bit j of signs negates coordinate j.
func (g *Grid) decode(dst []float32, index int, signs uint8, step float32) {
	for j, level := range g.Points[index][:g.Width] {
		dst[j] = step * float32(g.Levels[level]*(1-2*int8(signs>>j&1)))
	}
}

func odd[T uint8 | uint16 | uint32](s T) float32 { return float32(2*s + 1) }

func nibble(src []byte, i int) uint8 { return src[i/2] >> (i % 2 * 4) & 15 }

// IQ2_XXS: d, then for each 32 weights four indices and a word of 4×7 signs below s.
func decodeIQ2XXS(dst []float32, block []byte) {
	d := loadHalf(block) / 8
	for run := range 32 {
		group := block[2+run/4*8:]
		word := le.Uint32(group[4:])
		GridIQ2XXS.decode(dst[8*run:], int(group[run%4]), EvenSigns(word>>(run%4*7)), d*odd(word>>28))
	}
}

// IQ2_XS: d, 32 words of a nine-bit index below seven signs, and 16 nibbles s.
func decodeIQ2XS(dst []float32, block []byte) {
	d := loadHalf(block) / 8
	for run := range 32 {
		word := le.Uint16(block[2+2*run:])
		GridIQ2XS.decode(dst[8*run:], int(word&511), EvenSigns(uint32(word>>9)), d*odd(nibble(block[66:], run/2)))
	}
}

// IQ2_S: d, 32 low bytes of indices, 32 bytes of signs, the indices' top bit pairs, and 16 nibbles s.
func decodeIQ2S(dst []float32, block []byte) {
	d := loadHalf(block) / 8
	for run := range 32 {
		index := int(block[2+run]) | int(block[66+run/4]>>(run%4*2)&3)<<8
		GridIQ2S.decode(dst[8*run:], index, block[34+run], d*odd(nibble(block[74:], run/2)))
	}
}

// IQ3_XXS: d, 64 indices, then for each 32 weights a word of 4×7 signs below s.
func decodeIQ3XXS(dst []float32, block []byte) {
	d := loadHalf(block) / 4
	for run := range 64 {
		word := le.Uint32(block[66+run/8*4:])
		GridIQ3XXS.decode(dst[4*run:], int(block[2+run]), EvenSigns(word>>(run%8/2*7))>>(run%2*4), d*odd(word>>28))
	}
}

// IQ3_S: d, 64 low bytes of indices, their 64 top bits, 256 signs, and 8 nibbles s.
func decodeIQ3S(dst []float32, block []byte) {
	d := loadHalf(block)
	for run := range 64 {
		index := int(block[2+run]) | int(block[66+run/8]>>(run%8)&1)<<8
		GridIQ3S.decode(dst[4*run:], index, nibble(block[74:], run), d*odd(nibble(block[106:], run/8)))
	}
}

// decodeShifted writes a point of the one-bit types, moved up by an eighth, or down.
func decodeShifted(dst []float32, index int, down bool, step float32) {
	shift := float32(0.125)
	if down {
		shift = -shift
	}
	for j, level := range GridIQ1.Points[index] {
		dst[j] = step * (float32(GridIQ1.Levels[level]) + shift)
	}
}

// IQ1_S: d, 32 low bytes of indices, then for each 32 weights a word: 4×3 top bits, s, and the shift.
func decodeIQ1S(dst []float32, block []byte) {
	d := loadHalf(block)
	for run := range 32 {
		word := le.Uint16(block[34+run/4*2:])
		decodeShifted(dst[8*run:], int(block[2+run])|int(word>>(run%4*3)&7)<<8, word>>15 != 0, d*odd(word>>12&7))
	}
}

// IQ1MScale collects IQ1_M's half d from the top nibbles of the block's last four words.
func IQ1MScale(block []byte) uint16 {
	return uint16(block[49]>>4|block[51]&0xf0) | uint16(block[53]>>4|block[55]&0xf0)<<8
}

// IQ1_M: 32 low bytes of indices, 32 nibbles of three top bits below the shift, and four words of 4×3 bits s.
func decodeIQ1M(dst []float32, block []byte) {
	d := F16ToFloat32(IQ1MScale(block))
	for run := range 32 {
		top, s := nibble(block[32:], run), le.Uint16(block[48+run/8*2:])>>(run%8/2*3)&7
		decodeShifted(dst[8*run:], int(block[run])|int(top&7)<<8, top >= 8, d*odd(s))
	}
}

// IQ4Levels are the values of the codes of IQ4_NL and IQ4_XS.
var IQ4Levels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// decodeNibbles fills the first half of dst from low nibbles and the second from high ones.
func decodeNibbles(dst []float32, src []byte, levels *[16]int8, step float32) {
	half := len(dst) / 2
	for j, b := range src[:half] {
		dst[j], dst[half+j] = step*float32(levels[b&15]), step*float32(levels[b>>4])
	}
}

// IQ4_XS: d, the top bit pairs and the nibbles of eight scales that are centred on 32, then the codes.
func decodeIQ4XS(dst []float32, block []byte) {
	d, pairs := loadHalf(block), le.Uint16(block[2:])
	for g := range 8 {
		scale := int(nibble(block[4:], g)) | int(pairs>>(2*g)&3)<<4
		decodeNibbles(dst[32*g:][:32], block[8+16*g:], &IQ4Levels, d*float32(scale-32))
	}
}
