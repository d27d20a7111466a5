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

func (u *Unpacked) trits(t Type, block []byte) {
	u.setScale(0, t.BlockSize(), loadHalf(block[len(block)-2:]), 0)
	dst := u.Codes[:]
	for _, run := range tritRuns(t) {
		for j, b := range block[:run.bytes] {
			for n := range run.digits {
				dst[n*run.bytes+j] = int8(int(b)*3>>8 - 1)
				b *= 3
			}
		}
		dst, block = dst[run.digits*run.bytes:], block[run.bytes:]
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

func (u *Unpacked) pairs(t Type, block []byte) {
	u.setScale(0, t.BlockSize(), loadHalf(block[t.geometry().scaleAt:]), 0)
	for j := range t.BlockSize() {
		at, shift := pairPlace(t, j)
		u.Codes[j] = int8(block[at]>>shift&3) - 1
	}
}

// Q1_0: d, then one bit for each weight, set for +d and clear for −d.
func (u *Unpacked) signs(block []byte) {
	u.setScale(0, Q1_0.BlockSize(), loadHalf(block), 0)
	for j := range Q1_0.BlockSize() {
		u.Codes[j] = int8(block[2+j/8]>>(j%8)&1)*2 - 1
	}
}
