package cpu

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// BenchmarkExperts runs 8 of 256 experts of 512 by 2048, which are far larger than the caches.
func BenchmarkExperts(b *testing.B) {
	const width, hidden, count, top, vocab = 2048, 512, 256, 8, 4096
	for _, typ := range []quant.Type{quant.Q4_0, quant.Q8_0} {
		b.Run(typ.String(), func(b *testing.B) {
			p := newPlanner(typ)
			x := p.norm(p.add(backend.Embed{Out: p.value(width), Table: p.matrix(vocab, width)}), width)
			routes := p.add(backend.Route{In: p.linear(x, count), Out: p.value(2 * top), Top: top})
			gate, down, experts := p.matrix(hidden, width), p.matrix(width, hidden), make([]backend.Expert, count)
			for i := range experts {
				experts[i] = backend.Expert{Gate: new(*gate), Up: gate, Down: down}
			}
			results := p.add(backend.Experts{In: x, Routes: routes, Out: p.value(top * width), Experts: experts})
			mixed := p.add(backend.Mix{In: results, Routes: routes, Out: p.like(x)})
			p.Logits = p.add(backend.Pick{In: mixed, Out: p.like(x)})
			program := compileForTest(b, &p.Plan, Options{})
			for _, rows := range []int{1, 8, 256, 512} {
				b.Run(fmt.Sprint(rows), func(b *testing.B) {
					batch := backend.Batch{Runs: []backend.Run{{Tokens: make([]int32, rows), Pages: make([]int, testPages)}}}
					var out backend.Outputs
					for b.Loop() {
						for i := range rows {
							batch.Runs[0].Tokens[i] = p.random.Int32N(vocab)
						}
						if err := program.Run(&batch, &out); err != nil {
							b.Fatal(err)
						}
					}
					weights := float64(b.N*rows*top*3*hidden*width) / float64(b.Elapsed())
					if b.ReportMetric(weights, "GMAC/s"); rows == 1 {
						b.ReportMetric(weights*float64(typ.BlockBytes())/float64(typ.BlockSize()), "GB/s")
					}
				})
			}
		})
	}
}

// BenchmarkPacking leaves out the cost of touching memory for the first time.
func BenchmarkPacking(b *testing.B) {
	for _, typ := range []quant.Type{quant.F32, quant.BF16, quant.Q8_0, quant.Q4_0, quant.Q4_K, quant.Q6_K} {
		b.Run(typ.String(), func(b *testing.B) {
			p := newPlanner(typ)
			m := p.matrix(testVocab, 4096)
			x := p.add(backend.Embed{Out: p.value(m.Cols), Table: m})
			large := *m
			large.Rows, large.Data = 256*m.Rows, slices.Repeat(m.Data, 256)
			compiled := compileForTest(b, p.finish(p.add(backend.Pick{In: x, Out: p.like(x)}), &large), Options{}).(*program)
			b.SetBytes(int64(len(large.Data)))
			for b.Loop() {
				if err := cmp.Or(compiled.packer.add(compiled.packed[0]), compiled.packer.flush()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
