package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

// randomQ8Panel has every code, and scales from the subnormals up, in the last bytes of each unit.
func randomQ8Panel(r *rand.Rand, units, unitBytes int) []byte {
	panel := make([]byte, units*unitBytes)
	for at := 0; at < len(panel); at += 2 {
		word := uint16(r.Uint32())
		if at%unitBytes >= unitBytes/(layout.Block+2)*layout.Block {
			word %= 0x4000
		}
		panel[at], panel[at+1] = byte(word), byte(word>>8)
	}
	return panel
}

func TestQ8Products(t *testing.T) {
	const stride = 3*layout.Block + 5
	sameOnEverySet(t, func(s *Set, r *rand.Rand) (results []float32) {
		for rows := 1; rows <= 2*layout.DenseRows+1; rows++ {
			x, out := Rows{normal(r, rows*stride, 1), stride}, Rows{normal(r, rows*stride, 1), stride}
			s.AddKeysQ8(out, x, rows, randomQ8Panel(r, 1+rows%3, layout.KeyBlockBytes), nil)
			s.AddValuesQ8(out, x, rows, randomQ8Panel(r, 1+r.IntN(layout.DensePanel), layout.Q8RowBytes), nil)
			results = append(results, out.Data...)
		}
		return results
	})
}

func TestQ8ScalesAreClampedAndKeepNaN(t *testing.T) {
	x := make([]float32, 3*layout.Block)
	x[0], x[layout.Block] = 1e30, float32(math.Inf(1))
	sets, _ := Available()
	for _, s := range sets {
		records, scales := s.ToQ8(make([]byte, Q8RecordBytes(len(x))), x), make([]float32, 3)
		for b := range scales {
			_, scale := records.Block(b)
			scales[b] = quant.F16ToFloat32(scale)
		}
		equalBitsOrNaN(t, scales, []float32{layout.MaxF16, float32(math.NaN()), 0})
	}
}

func TestAddPositive(t *testing.T) {
	sameOnEverySet(t, func(s *Set, r *rand.Rand) []float32 {
		dst, x := normal(r, 3*layout.Lanes, 1), normal(r, 3*layout.Lanes, 1)
		x[1], x[2], dst[2] = float32(math.NaN()), float32(math.Copysign(0, -1)), 0
		s.AddPositive(dst, x)
		return dst
	})
}
