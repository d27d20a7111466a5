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

// point writes a run of weights; bit j of signs negates coordinate j.
func (u *Unpacked) point(g *Grid, run, index int, signs uint8, step float32) {
	u.Scales[run*g.Width/Group] = step
	for j, level := range g.Points[index][:g.Width] {
		u.Codes[run*g.Width+j] = g.Levels[level] * (1 - 2*int8(signs>>j&1))
	}
}

func odd[T uint8 | uint16 | uint32](s T) float32 { return float32(2*s + 1) }

func nibble(src []byte, i int) uint8 { return src[i/2] >> (i % 2 * 4) & 15 }

// IQ2_XXS: d, then for each 32 weights four indices and a word of 4×7 signs below s.
func (u *Unpacked) iq2XXS(block []byte) {
	d := loadHalf(block) / 8
	for run := range 32 {
		group := block[2+run/4*8:]
		word := le.Uint32(group[4:])
		u.point(GridIQ2XXS, run, int(group[run%4]), EvenSigns(word>>(run%4*7)), d*odd(word>>28))
	}
}

// IQ2_XS: d, 32 words of a nine-bit index below seven signs, and 16 nibbles s.
func (u *Unpacked) iq2XS(block []byte) {
	d := loadHalf(block) / 8
	for run := range 32 {
		word := le.Uint16(block[2+2*run:])
		u.point(GridIQ2XS, run, int(word&511), EvenSigns(uint32(word>>9)), d*odd(nibble(block[66:], run/2)))
	}
}

// IQ2_S: d, 32 low bytes of indices, 32 bytes of signs, the indices' top bit pairs, and 16 nibbles s.
func (u *Unpacked) iq2S(block []byte) {
	d := loadHalf(block) / 8
	for run := range 32 {
		index := int(block[2+run]) | int(block[66+run/4]>>(run%4*2)&3)<<8
		u.point(GridIQ2S, run, index, block[34+run], d*odd(nibble(block[74:], run/2)))
	}
}

// IQ3_XXS: d, 64 indices, then for each 32 weights a word of 4×7 signs below s.
func (u *Unpacked) iq3XXS(block []byte) {
	d := loadHalf(block) / 4
	for run := range 64 {
		word := le.Uint32(block[66+run/8*4:])
		u.point(GridIQ3XXS, run, int(block[2+run]), EvenSigns(word>>(run%8/2*7))>>(run%2*4), d*odd(word>>28))
	}
}

// IQ3_S: d, 64 low bytes of indices, their 64 top bits, 256 signs, and 8 nibbles s.
func (u *Unpacked) iq3S(block []byte) {
	d := loadHalf(block)
	for run := range 64 {
		index := int(block[2+run]) | int(block[66+run/8]>>(run%8)&1)<<8
		u.point(GridIQ3S, run, index, nibble(block[74:], run), d*odd(nibble(block[106:], run/8)))
	}
}

// shiftedPoint writes a run of the one-bit types, moved up by an eighth, or down. Its codes count eighths.
func (u *Unpacked) shiftedPoint(run, index int, down bool, step float32) {
	shift := int8(1)
	if down {
		shift = -1
	}
	u.Scales[8*run/Group] = step / 8
	for j, level := range GridIQ1.Points[index] {
		u.Codes[8*run+j] = 8*GridIQ1.Levels[level] + shift
	}
}

// IQ1_S: d, 32 low bytes of indices, then for each 32 weights a word: 4×3 top bits, s, and the shift.
func (u *Unpacked) iq1S(block []byte) {
	d := loadHalf(block)
	for run := range 32 {
		word := le.Uint16(block[34+run/4*2:])
		u.shiftedPoint(run, int(block[2+run])|int(word>>(run%4*3)&7)<<8, word>>15 != 0, d*odd(word>>12&7))
	}
}

// IQ1MScale collects IQ1_M's half d from the top nibbles of the block's last four words.
func IQ1MScale(block []byte) uint16 {
	return uint16(block[49]>>4|block[51]&0xf0) | uint16(block[53]>>4|block[55]&0xf0)<<8
}

// IQ1_M: 32 low bytes of indices, 32 nibbles of three top bits below the shift, and four words of 4×3 bits s.
func (u *Unpacked) iq1M(block []byte) {
	d := F16ToFloat32(IQ1MScale(block))
	for run := range 32 {
		top, s := nibble(block[32:], run), le.Uint16(block[48+run/8*2:])>>(run%8/2*3)&7
		u.shiftedPoint(run, int(block[run])|int(top&7)<<8, top >= 8, d*odd(s))
	}
}

// IQ4Levels are the values of the codes of IQ4_NL and IQ4_XS.
var IQ4Levels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// nibbles writes weights from the first on: those of src's low nibbles, and then those of its high ones.
func (u *Unpacked) nibbles(first int, src []byte, levels *[16]int8, step float32) {
	u.setScale(first, 2*len(src), step, 0)
	for j, b := range src {
		u.Codes[first+j], u.Codes[first+len(src)+j] = levels[b&15], levels[b>>4]
	}
}

// IQ4_XS: d, the top bit pairs and the nibbles of eight scales that are centred on 32, then the codes.
func (u *Unpacked) iq4XS(block []byte) {
	d, pairs := loadHalf(block), le.Uint16(block[2:])
	for g := range 8 {
		scale := int(nibble(block[4:], g)) | int(pairs>>(2*g)&3)<<4
		u.nibbles(32*g, block[8+16*g:][:16], &IQ4Levels, d*float32(scale-32))
	}
}
