package quant

// Q4_K and Q5_K hold eight groups of 32 weights: two halves d and dmin, 12 bytes with a six-bit
// scale and minimum for each group, for Q5_K 32 bytes of top bits, then 128 bytes of nibbles.
// w = d·scale·code − dmin·minimum.
const (
	offsetGroup  = 32
	offsetGroups = superBlock / offsetGroup
	offsetScales = 4  // where the 12 bytes start
	offsetCodes  = 16 // where the top bits start, or else the nibbles
	sixBits      = 63
)

// Q6_K holds sixteen groups of 16 weights: 128 bytes of nibbles, 64 bytes of top bit pairs, a signed
// byte of scale for each group, then the half d. w = d·scale·(code − 32).
const (
	q6Group   = 16
	q6Groups  = superBlock / q6Group
	q6TopBits = 128
	q6Scales  = 192
	q6Scale   = 208
	q6Zero    = 32
)

// unpackScale reads a group's scale and minimum. The last four groups keep their low nibbles in
// bytes 8 to 11 and their top bits above the values of the first four.
func unpackScale(packed []byte, g int) (scale, minimum uint8) {
	if g < 4 {
		return packed[g] & sixBits, packed[g+4] & sixBits
	}
	return packed[g+4]&15 | packed[g-4]>>6<<4, packed[g+4]>>4 | packed[g]>>6<<4
}

// packScale is the inverse of unpackScale, on bytes that start as zero.
func packScale(packed []byte, g int, scale, minimum uint8) {
	if g < 4 {
		packed[g] |= scale
		packed[g+4] |= minimum
		return
	}
	packed[g+4] = scale&15 | minimum<<4
	packed[g-4] |= scale >> 4 << 6
	packed[g] |= minimum >> 4 << 6
}

// offsetNibbles returns the bytes that group g shares with its neighbour, and its shift in them.
func offsetNibbles(block []byte, g int) (nibbles []byte, shift int) {
	return block[len(block)-superBlock/2+g/2*offsetGroup:][:offsetGroup], g % 2 * 4
}

func (u *Unpacked) offsetK(block []byte, bits int) {
	d, dmin := loadHalf(block), loadHalf(block[2:])
	for g := range offsetGroups {
		scale, minimum := unpackScale(block[offsetScales:], g)
		u.setScale(g*offsetGroup, offsetGroup, d*float32(scale), -dmin*float32(minimum))
		nibbles, shift := offsetNibbles(block, g)
		for j, b := range nibbles {
			code := b >> shift & 15
			if bits == 5 {
				code |= block[offsetCodes+j] >> g & 1 << 4
			}
			u.Codes[g*offsetGroup+j] = int8(code)
		}
	}
}

func encodeOffsetK(block []byte, src []float32, bits int) {
	top := int32(1)<<bits - 1
	var steps, zeros [offsetGroups]float32
	for g := range offsetGroups {
		best := fitOffset(src[g*offsetGroup:][:offsetGroup], top)
		steps[g], zeros[g] = best.step, best.zero
	}
	d := storeHalf(block, abs(peak(steps[:]))/sixBits)
	dmin := storeHalf(block[2:], abs(peak(zeros[:]))/sixBits)
	for g := range offsetGroups {
		group := src[g*offsetGroup:][:offsetGroup]
		scale, minimum := roundOffset(group, grid{steps[g], zeros[g], top}, d, dmin)
		packScale(block[offsetScales:], g, uint8(scale), uint8(minimum))
		nibbles, shift := offsetNibbles(block, g)
		inv, bias := grid{d * float32(scale), dmin * float32(minimum), top}.rounding()
		for j, x := range group {
			code := uint8(floorCode(float32(x*inv)+bias, top))
			nibbles[j] |= code & 15 << shift
			if bits == 5 {
				block[offsetCodes+j] |= code >> 4 << g
			}
		}
	}
}

// q6Bits locates the codes of group g. Each half of the block is four runs of 32 weights, which share
// 64 bytes of nibbles and 32 bytes of bit pairs.
func q6Bits(block []byte, g int) (nibbles, pairs []byte, nibbleShift, pairShift int) {
	half, run, start := g/8, g/2%4, g%2*q6Group
	return block[half*64+run%2*32+start:][:q6Group], block[q6TopBits+half*32+start:][:q6Group], run / 2 * 4, run * 2
}

func (u *Unpacked) q6K(block []byte) {
	d := loadHalf(block[q6Scale:])
	for g := range q6Groups {
		u.Scales[g] = d * float32(int8(block[q6Scales+g]))
		nibbles, pairs, nibbleShift, pairShift := q6Bits(block, g)
		for j, b := range nibbles {
			code := b>>nibbleShift&15 | pairs[j]>>pairShift&3<<4
			u.Codes[g*q6Group+j] = int8(code) - q6Zero
		}
	}
}

func encodeQ6K(block []byte, src []float32) {
	var steps [q6Groups]float32
	for g := range steps {
		steps[g] = fitCentred(src[g*q6Group:][:q6Group])
	}
	d := storeHalf(block[q6Scale:], peak(steps[:])/-128)
	for g, step := range steps {
		group := src[g*q6Group:][:q6Group]
		scale := roundCentred(group, step, d)
		block[q6Scales+g] = byte(scale)
		nibbles, pairs, nibbleShift, pairShift := q6Bits(block, g)
		inv, bias := centredGrid(d * float32(scale)).rounding()
		for j, x := range group {
			code := uint8(floorCode(float32(x*inv)+bias, sixBits))
			nibbles[j] |= code & 15 << nibbleShift
			pairs[j] |= code >> 4 << pairShift
		}
	}
}
