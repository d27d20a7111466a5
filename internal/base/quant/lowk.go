package quant

// Q2_K and Q3_K hold sixteen groups of 16 weights.

// stridedPair locates the low two bits of weight j in 64 bytes: four runs of 32 weights share 32 bytes.
func stridedPair(j int) (at, shift int) { return j/128*32 + j%32, j / 32 % 4 * 2 }

// Q2_K: a byte for each group with its minimum above its scale, the codes, then d and dmin.
// w = d·scale·code − dmin·minimum. Unpacked codes include the scale, so that all groups share d.
func (u *Unpacked) q2K(block []byte) {
	d, dmin := loadHalf(block[80:]), loadHalf(block[82:])
	for g, pair := range block[:16] {
		u.Scales[g], u.Minima[g] = d, -dmin*float32(pair>>4)
	}
	for j := range u.Codes {
		at, shift := stridedPair(j)
		u.Codes[j] = int8(block[j/Group]&15) * int8(block[16+at]>>shift&3)
	}
}

// Q3KScale is the signed scale of a group of Q3_K, whose nibble and top bit pair lie apart.
func Q3KScale(block []byte, g int) int8 {
	return int8(block[96+g%8]>>(g/8*4)&15|block[104+g%4]>>(g/4*2)&3<<4) - 32
}

// Q3_K: 32 bytes of top bits, the codes' bit pairs, 12 bytes of scales, then d. w = d·scale·(code − 4).
func (u *Unpacked) q3K(block []byte) {
	d := loadHalf(block[108:])
	for g := range u.Scales {
		u.Scales[g] = d * float32(Q3KScale(block, g))
	}
	for j := range u.Codes {
		at, shift := stridedPair(j)
		u.Codes[j] = int8(block[32+at]>>shift&3|block[j%32]>>(j/32)&1<<2) - 4
	}
}
