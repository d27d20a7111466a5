package quant

// The ternary types have one half d in a block, and w = d·(code − 1).

// tritRun is a part of a block of base-3 codes. Each of its bytes holds digits codes, as a fraction
// of 256 with the first code as its highest digit. Digit n of byte j is the run's weight n·bytes + j.
type tritRun struct{ bytes, digits int }

// tritRuns lists the parts of a block of TQ1_0 or PTQ1_0, which come before d.
func tritRuns(t Type) [3]tritRun {
	n := t.BlockSize() / 16
	return [3]tritRun{{2 * n, 5}, {n, 5}, {n / 4, 4}}
}

func decodeTrits(t Type, dst []float32, block []byte) {
	d := loadHalf(block[len(block)-2:])
	for _, run := range tritRuns(t) {
		for j, b := range block[:run.bytes] {
			for n := range run.digits {
				dst[n*run.bytes+j] = d * float32(int(b)*3>>8-1)
				b *= 3
			}
		}
		dst, block = dst[run.digits*run.bytes:], block[run.bytes:]
	}
}

func encodeTrits(t Type, block []byte, src []float32) {
	inv := ternaryScale(block[len(block)-2:], src)
	for _, run := range tritRuns(t) {
		for j := range run.bytes {
			number := 0
			for n, worth := 0, 81; n < run.digits; n, worth = n+1, worth/3 {
				number += worth * int(ternaryCode(src[n*run.bytes+j], inv))
			}
			block[j] = byte((256*number + 242) / 243)
		}
		src, block = src[run.digits*run.bytes:], block[run.bytes:]
	}
}

// pairPlace locates the two bits of weight j. Q2_0 and PQ2_0 keep them in order after d. TQ2_0 has d
// last, and the order of Q2_K.
func pairPlace(t Type, j int) (at, shift int) {
	if t == TQ2_0 {
		return stridedPair(j)
	}
	return 2 + j/4, j % 4 * 2
}

func decodePairs(t Type, dst []float32, block []byte) {
	d := loadHalf(block[t.geometry().scaleAt:])
	for j := range dst {
		at, shift := pairPlace(t, j)
		dst[j] = d * float32(int(block[at]>>shift&3)-1)
	}
}

func encodePairs(t Type, block []byte, src []float32) {
	inv := ternaryScale(block[t.geometry().scaleAt:], src)
	for j, x := range src {
		at, shift := pairPlace(t, j)
		block[at] |= ternaryCode(x, inv) << shift
	}
}

// ternaryScale stores the largest magnitude as d, which keeps ternary weights exact, and returns its inverse.
func ternaryScale(dst []byte, src []float32) float32 {
	d := abs(peak(src))
	storeHalf(dst, d)
	return inverse(d)
}

func ternaryCode(x, inv float32) uint8 {
	y := float32(x * inv)
	return uint8(1 + int32(y+y) - int32(y)) // rounds as encodeQ8 does
}

// Q1_0: d, then one bit for each weight, set for +d and clear for −d.
func decodeSigns(dst []float32, block []byte) {
	d := loadHalf(block)
	for j := range dst {
		dst[j] = d * float32(int(block[2+j/8]>>(j%8)&1)*2-1)
	}
}
