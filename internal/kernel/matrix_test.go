package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/quant"
)

const testChannels = 70

func randomMatrix(t *testing.T, r *rand.Rand, typ quant.Type) (*Matrix, [][]byte) {
	t.Helper()
	cols := max(3*typ.BlockSize(), 37)
	rows := make([][]byte, testChannels)
	for i := range rows {
		rows[i] = randomRow(r, typ, cols)
	}
	return packed(t, typ, cols, rows), rows
}

func TestPackedRowsDecodeLikeStoredOnes(t *testing.T) {
	for _, typ := range quant.Supported() {
		m, rows := randomMatrix(t, rand.New(rand.NewPCG(3, 4)), typ)
		got, want := make([]float32, m.Cols), make([]float32, m.Cols)
		for i, row := range rows {
			m.DecodeRow(got, i)
			quant.Decode(typ, want, row)
			equalBits(t, got, want)
		}
	}
}

func TestProductsAreCloseToFloat64(t *testing.T) {
	for _, typ := range quant.Supported() {
		r := rand.New(rand.NewPCG(5, 6))
		m, rows := randomMatrix(t, r, typ)
		x, weights := make([]float32, m.Cols), make([]float32, m.Cols)
		for i := range x { // values that int8 holds exactly, so that only rounding is left
			x[i] = float32(r.IntN(255)-127) * float32(1+i/32)
			if i%32 == 0 {
				x[i] = 127 * float32(1+i/32)
			}
		}
		out := multiply(plain, m, x)
		for i, row := range rows {
			quant.Decode(typ, weights, row)
			var want, size float64
			for k, w := range weights {
				want += float64(w) * float64(x[k])
				size += math.Abs(float64(w) * float64(x[k]))
			}
			if math.Abs(float64(out.Data[i])-want) > 1e-6*size {
				t.Fatalf("%s channel %d is %g, want %g", typ, i, out.Data[i], want)
			}
		}
	}
}

func TestProductsAgreeForEveryRowCount(t *testing.T) {
	for _, typ := range quant.Supported() {
		t.Run(typ.String(), func(t *testing.T) {
			sameOnEverySet(t, func(s *Set, r *rand.Rand) (all []float32) {
				m, _ := randomMatrix(t, r, typ)
				x := normal(r, 14*m.Cols, 1)
				whole := multiply(s, m, x).Data
				for rows := 1; rows < 14; rows++ {
					part := multiply(s, m, x[:rows*m.Cols]).Data
					equalBits(t, part, whole[:len(part)])
				}
				return whole
			})
		})
	}
}

func TestExtremeCodesDoNotSaturate(t *testing.T) {
	for _, typ := range quant.Supported() {
		if typ.IsFloat() {
			continue
		}
		t.Run(typ.String(), func(t *testing.T) {
			sameOnEverySet(t, func(s *Set, _ *rand.Rand) []float32 {
				const cols = 256
				var rows [][]byte
				for _, fill := range []byte{0x80, 0x7f, 0xff, 0} {
					row := bytes.Repeat([]byte{fill}, typ.RowBytes(cols))
					for at := 0; at < len(row); at += typ.BlockBytes() {
						switch typ {
						case quant.Q6_K:
							row[at+209] = 0x3c
						case quant.Q4_0, quant.Q5_0, quant.Q8_0:
							row[at+1] = 0x3c
						default:
							row[at+1], row[at+3] = 0x3c, 0x3c
						}
					}
					rows = append(rows, row)
				}
				x := slices.Concat(slices.Repeat([]float32{1}, cols), slices.Repeat([]float32{-1}, cols))
				return multiply(s, packed(t, typ, cols, rows), x).Data
			})
		})
	}
}

func TestQuantiserEdges(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	sameOnEverySet(t, func(s *Set, r *rand.Rand) (all []float32) {
		m := packed(t, quant.Q4_1, 32, [][]byte{randomRow(r, quant.Q4_1, 32)})
		product := func(x []float32) float32 { return multiply(s, m, x).Data[0] }
		for _, size := range []float64{0, 1e-42, 1e-32} {
			if got := product(normal(r, 32, size)); got != 0 {
				t.Errorf("%s: values near %g give %g, want 0", s, size, got)
			}
		}
		for i, bad := range []float32{inf, -inf, nan} {
			x := normal(r, 32, 1)
			x[11*i] = bad
			if got := product(x); !math.IsNaN(float64(got)) {
				t.Errorf("%s: %g gives %g, want NaN", s, bad, got)
			}
		}
		ties := make([]float32, 32)
		for i := range ties {
			ties[i] = float32(i) - 15.5
		}
		ties[0] = 127
		return []float32{product(ties), product(normal(r, 32, 1e-29)), product(normal(r, 32, 1e30))}
	})
}
