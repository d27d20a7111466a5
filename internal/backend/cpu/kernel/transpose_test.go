package kernel

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
)

func TestRowsPackTogetherAsTheyDoAlone(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, typ := range quant.Supported() {
		for _, cols := range []int{3 * typ.BlockSize(), max(172/typ.BlockSize(), 1) * typ.BlockSize()} {
			rows := make([][]byte, 5*RowsTogether)
			for i := range rows {
				rows[i] = make([]byte, typ.RowBytes(cols))
				quant.Random(typ, rows[i], 1, r)
			}
			m := packed(t, typ, cols, rows)
			want := m.Data
			m.Data = make([]byte, len(want))
			for first := 0; first < len(rows); first += RowsTogether {
				m.PackRows(first, (*[RowsTogether][]byte)(rows[first:]))
			}
			if !bytes.Equal(m.Data, want) {
				t.Errorf("%s, %d columns: the panels differ", typ, cols)
			}
		}
	}
}
