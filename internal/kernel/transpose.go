package kernel

import "github.com/idem-llm/idem/internal/kernel/layout"

// RowsTogether is how many rows PackRows takes.
const RowsTogether = 4

// PackRows is PackRow for neighbouring rows, from a multiple of their number on. Floats move as whole
// words, which is several times faster.
func (m *Matrix) PackRows(first int, rows *[RowsTogether][]byte) {
	if !m.Type.IsFloat() || len(rows[0])%8 != 0 {
		for i, row := range rows {
			m.PackRow(first+i, row)
		}
		return
	}
	panel := m.panel(first / layout.DensePanel)[first%layout.DensePanel*m.Type.BlockBytes():]
	if m.Type.BlockBytes() == 2 {
		transposeHalves(panel, rows)
	} else {
		transposeSingles(panel, rows)
	}
}

// interleave takes two words of fields, each width bits, and pairs their even fields and their odd ones.
func interleave(a, b uint64, width uint, evenFields uint64) (even, odd uint64) {
	moved := (a>>width ^ b) & evenFields
	return a ^ moved<<width, b ^ moved
}

const lowHalf = 1<<32 - 1

func transposeHalves(panel []byte, rows *[RowsTogether][]byte) {
	const stride, evenFields = 2 * layout.DensePanel, 0x0000ffff0000ffff
	r0, r1, r2, r3 := rows[0], rows[1], rows[2], rows[3]
	for at := 0; at+8 <= len(r0); at += 8 {
		a, b := interleave(le.Uint64(r0[at:at+8]), le.Uint64(r1[at:at+8]), 16, evenFields)
		c, d := interleave(le.Uint64(r2[at:at+8]), le.Uint64(r3[at:at+8]), 16, evenFields)
		a, c = interleave(a, c, 32, lowHalf)
		b, d = interleave(b, d, 32, lowHalf)
		dst := (*[3*stride + 8]byte)(panel[at*layout.DensePanel:])
		le.PutUint64(dst[:], a)
		le.PutUint64(dst[stride:], b)
		le.PutUint64(dst[2*stride:], c)
		le.PutUint64(dst[3*stride:], d)
	}
}

func transposeSingles(panel []byte, rows *[RowsTogether][]byte) {
	const stride = 4 * layout.DensePanel
	r0, r1, r2, r3 := rows[0], rows[1], rows[2], rows[3]
	for at := 0; at+8 <= len(r0); at += 8 {
		a, b := interleave(le.Uint64(r0[at:at+8]), le.Uint64(r1[at:at+8]), 32, lowHalf)
		c, d := interleave(le.Uint64(r2[at:at+8]), le.Uint64(r3[at:at+8]), 32, lowHalf)
		dst := (*[stride + 16]byte)(panel[at*layout.DensePanel:])
		le.PutUint64(dst[:], a)
		le.PutUint64(dst[8:], c)
		le.PutUint64(dst[stride:], b)
		le.PutUint64(dst[stride+8:], d)
	}
}
