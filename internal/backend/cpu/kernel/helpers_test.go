package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
)

var plain = &Set{name: "purego"}

// sameOnEverySet runs compute, from the same seed, on each instruction set, and wants the twin's bits.
func sameOnEverySet(t *testing.T, compute func(s *Set, r *rand.Rand) []float32) {
	t.Helper()
	onEverySet(t, equalBits, compute)
}

func onEverySet(t *testing.T, equal func(t *testing.T, got, want []float32), compute func(s *Set, r *rand.Rand) []float32) {
	t.Helper()
	sets, missing := Available()
	want := compute(plain, rand.New(rand.NewPCG(1, 2)))
	for _, s := range sets[1:] {
		t.Run(s.name, func(t *testing.T) { equal(t, compute(s, rand.New(rand.NewPCG(1, 2))), want) })
	}
	for _, name := range missing {
		t.Run(name, func(t *testing.T) { t.Skip("this CPU lacks", name) })
	}
}

// equalBits fails on NaN, or two broken kernels would agree.
func equalBits(t *testing.T, got, want []float32) {
	t.Helper()
	if i := slices.IndexFunc(want, isNaN); i >= 0 {
		t.Fatalf("value %d of %d is NaN", i, len(want))
	}
	equalBitsOrNaN(t, got, want)
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

// equalBitsOrNaN is for inputs that are not finite. Machines differ in the payload of a NaN.
func equalBitsOrNaN(t *testing.T, got, want []float32) {
	t.Helper()
	if len(got) != len(want) || len(got) == 0 {
		t.Fatalf("%d values, want %d", len(got), len(want))
	}
	for i, w := range want {
		g := got[i]
		if math.Float32bits(g) != math.Float32bits(w) && (!isNaN(g) || !isNaN(w)) {
			t.Fatalf("value %d of %d is %g, want %g", i, len(want), g, w)
		}
	}
}

func normal(r *rand.Rand, n int, deviation float64) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(r.NormFloat64() * deviation)
	}
	return x
}

// randomRow reaches every code.
func randomRow(r *rand.Rand, t quant.Type, cols int) []byte {
	row := make([]byte, t.RowBytes(cols))
	quant.Random(t, row, 0.3, r)
	return row
}

func packed(tb testing.TB, t quant.Type, cols int, rows [][]byte) *Matrix {
	tb.Helper()
	m, err := NewMatrix(t, len(rows), cols)
	if err != nil {
		tb.Fatal(err)
	}
	m.Data = make([]byte, m.Bytes())
	fill(m, rows)
	return m
}

func fill(m *Matrix, rows [][]byte) {
	for i, row := range rows {
		m.PackRow(i, row)
	}
}

// multiply returns x·mᵀ, with each row padded to whole panels.
func multiply(s *Set, m *Matrix, x []float32) Rows {
	rows := len(x) / m.Cols
	out := Rows{Stride: m.Panels() * m.PanelWidth()}
	out.Data = normal(rand.New(rand.NewPCG(0, 0)), rows*out.Stride, 1) // must be overwritten
	in := Rows{x, m.Cols}
	q := NewQuantised(make([]byte, QuantisedBytes(rows, m.Cols)), rows)
	for row := 0; m.IsQuantised() && row < rows; row++ {
		s.QuantiseRow(q.From(row, 0), in.Row(row, m.Cols))
	}
	for p := range m.Panels() {
		if m.IsQuantised() {
			s.MulQuantised(out.From(0, p*m.PanelWidth()), q, rows, m, p)
		} else {
			s.MulFloat(out.From(0, p*m.PanelWidth()), in, rows, m, p)
		}
	}
	return out
}
