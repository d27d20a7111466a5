package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/base/quant"
)

// fastest returns the nanoseconds of the best run: neighbours on a shared host only ever slow one down.
func fastest(b *testing.B, run func()) float64 {
	best := time.Hour
	for b.Loop() {
		start := time.Now()
		run()
		best = min(best, time.Since(start))
	}
	return float64(best)
}

func BenchmarkProduct(b *testing.B) {
	const channels, cols = 256, 2048
	sets, _ := Available()
	r := rand.New(rand.NewPCG(1, 2))
	for _, s := range sets[1:] {
		for _, typ := range quant.Supported() {
			m := packed(b, typ, cols, slices.Repeat([][]byte{randomRow(r, typ, cols)}, channels))
			for _, rows := range []int{1, 4, 8, 64} {
				b.Run(fmt.Sprintf("%s/%s/%d", s, typ, rows), func(b *testing.B) {
					x, out := Rows{normal(r, rows*(cols+16), 1), cols + 16}, Rows{make([]float32, rows*80), 80}
					q := NewQuantised(make([]byte, QuantisedBytes(rows, cols)), rows)
					for row := range rows {
						s.QuantiseRow(q.From(row, 0), x.Row(row, cols))
					}
					took := fastest(b, func() {
						for p := range m.Panels() {
							if m.IsQuantised() {
								s.MulQuantised(out, q, rows, m, p)
							} else {
								s.MulFloat(out, x, rows, m, p)
							}
						}
					})
					b.ReportMetric(float64(rows*channels*cols)/took, "GMAC/s")
				})
			}
		}
	}
}

func BenchmarkPack(b *testing.B) {
	const channels, cols = 64, 2048
	for _, typ := range quant.Supported() {
		b.Run(typ.String(), func(b *testing.B) {
			rows := slices.Repeat([][]byte{randomRow(rand.New(rand.NewPCG(1, 2)), typ, cols)}, channels)
			m := packed(b, typ, cols, rows)
			b.ReportMetric(channels*cols/fastest(b, func() { fill(m, rows) }), "Gweights/s")
		})
	}
}
