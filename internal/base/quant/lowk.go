package quant

// Q2_K and Q3_K hold sixteen groups of 16 weights.

// stridedPair locates the low two bits of weight j in 64 bytes: four runs of 32 weights share 32 bytes.
func stridedPair(j int) (at, shift int) { return j/128*32 + j%32, j / 32 % 4 * 2 }

// Q2_K: a byte for each group with its minimum above its scale, the codes, then d and dmin.
// w = d·scale·code − dmin·minimum.
func decodeQ2K(dst []float32, block []byte) {
	d, dmin := loadHalf(block[80:]), loadHalf(block[82:])
	for j := range dst {
		at, shift := stridedPair(j)
		step, low := d*float32(block[j/16]&15), float32(dmin*float32(block[j/16]>>4))
		dst[j] = float32(step*float32(block[16+at]>>shift&3)) - low
	}
}

// Q3KScale is the signed scale of a group of Q3_K, whose nibble and top bit pair lie apart.
func Q3KScale(block []byte, g int) int8 {
	return int8(block[96+g%8]>>(g/8*4)&15|block[104+g%4]>>(g/4*2)&3<<4) - 32
}

// Q3_K: 32 bytes of top bits, the codes' bit pairs, 12 bytes of scales, then d. w = d·scale·(code − 4).
func decodeQ3K(dst []float32, block []byte) {
	d := loadHalf(block[108:])
	for j := range dst {
		at, shift := stridedPair(j)
		code := block[32+at]>>shift&3 | block[j%32]>>(j/32)&1<<2
		dst[j] = d * float32(Q3KScale(block, j/16)) * float32(int(code)-4)
	}
}
