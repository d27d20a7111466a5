package quant

import "encoding/binary"

// Blocks of 32 weights:
//
//	Q8_0        scale, signed bytes       w = scale·code
//	Q4_0, Q5_0  scale, codes              w = scale·(code − half the range)
//	Q4_1, Q5_1  scale, minimum, codes     w = scale·code + minimum
//
// Byte j of the codes holds weight j in its low nibble and weight j+16 in its high one. Five-bit
// codes are led by a 32-bit word of their top bits. The encoders round exactly as GGML's do.

type codes32 [smallBlock]uint8

func (u *Unpacked) codes32(src []byte, bits int, zero int8) {
	for j, b := range src[len(src)-16:][:16] {
		u.Codes[j], u.Codes[j+16] = int8(b&15)-zero, int8(b>>4)-zero
	}
	if bits == 5 {
		top := binary.LittleEndian.Uint32(src)
		for j := range smallBlock {
			u.Codes[j] += int8(top>>j&1) << 4
		}
	}
}

func (c *codes32) pack(dst []byte, bits int) {
	nibbles := dst[len(dst)-16:][:16]
	for j := range nibbles {
		nibbles[j] = c[j]&15 | c[j+16]<<4
	}
	if bits == 5 {
		var top uint32
		for j, code := range c {
			top |= uint32(code>>4) << j
		}
		binary.LittleEndian.PutUint32(dst, top)
	}
}

func (u *Unpacked) q8(block []byte) {
	u.setScale(0, smallBlock, loadHalf(block), 0)
	for j, code := range block[2:][:smallBlock] {
		u.Codes[j] = int8(code)
	}
}

func encodeQ8(block []byte, src []float32) {
	scale := abs(peak(src)) / 127
	storeHalf(block, scale)
	inv, codes := inverse(scale), block[2:][:len(src)]
	for j, x := range src {
		// Ties round away from zero: 2y truncates to an odd number exactly when y's fraction is ½ or more.
		y := float32(x * inv)
		codes[j] = byte(int32(y+y) - int32(y))
	}
}

func (u *Unpacked) centred(block []byte, bits int) {
	u.setScale(0, smallBlock, loadHalf(block), 0)
	u.codes32(block[2:], bits, 1<<(bits-1))
}

func encodeCentred(block []byte, src []float32, bits int) {
	zero := int32(1) << (bits - 1)
	scale := peak(src) / float32(-zero)
	storeHalf(block, scale)
	inv, shift := inverse(scale), float32(zero)+0.5
	var codes codes32
	for j := range codes {
		codes[j] = uint8(floorCode(float32(src[j]*inv)+shift, 2*zero-1))
	}
	codes.pack(block[2:], bits)
}

func (u *Unpacked) offset(block []byte, bits int) {
	u.setScale(0, smallBlock, loadHalf(block), loadHalf(block[2:]))
	u.codes32(block[4:], bits, 0)
}

func encodeOffset(block []byte, src []float32, bits int) {
	top := int32(1)<<bits - 1
	low, high := bounds(src)
	scale := (high - low) / float32(top)
	storeHalf(block, scale)
	storeHalf(block[2:], low)
	inv := inverse(scale)
	var codes codes32
	for j := range codes {
		codes[j] = uint8(floorCode(float32((src[j]-low)*inv)+0.5, top))
	}
	codes.pack(block[4:], bits)
}
