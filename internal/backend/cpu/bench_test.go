package cpu

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/base/quant"
)

// BenchmarkExperts runs 8 of 256 experts of 512 by 2048, which are far larger than the caches.
func BenchmarkExperts(b *testing.B) {
	const width, hidden, count, top, vocab = 2048, 512, 256, 8, 4096
	for _, typ := range []quant.Type{quant.Q4_0, quant.Q8_0} {
		b.Run(typ.String(), func(b *testing.B) {
			p := backendtest.NewPlanner(typ)
			x := p.Norm(p.Add(backend.Embed{Out: p.Value(width), Table: p.Matrix(vocab, width)}), width)
			routes := p.Add(backend.Route{In: p.Linear(x, count), Out: p.Value(2 * top), Top: top})
			gate, down, experts := p.Matrix(hidden, width), p.Matrix(width, hidden), make([]backend.Expert, count)
			for i := range experts {
				experts[i] = backend.Expert{Gate: new(*gate), Up: gate, Down: down}
			}
			results := p.Add(backend.Experts{In: x, Routes: routes, Out: p.Value(top * width), Experts: experts})
			mixed := p.Add(backend.Mix{In: results, Routes: routes, Out: p.Like(x)})
			p.Logits = p.Add(backend.Pick{In: mixed, Out: p.Like(x)})
			limits := backendtest.Limits
			limits.Rows = 512
			program, random := backendtest.Start(b, newBackend(b, Options{}), &p.Plan, limits), rand.New(rand.NewPCG(1, 2))
			for _, rows := range []int{1, 8, 256, 512} {
				b.Run(fmt.Sprint(rows), func(b *testing.B) {
					batch := backend.Batch{Runs: []backend.Run{{Tokens: make([]int32, rows), Pages: make([]int, limits.Pages)}}}
					var out backend.Outputs
					for b.Loop() {
						for i := range rows {
							batch.Runs[0].Tokens[i] = random.Int32N(vocab)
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
			p := backendtest.NewPlanner(typ)
			m := p.Matrix(backendtest.Vocab, 4096)
			x := p.Add(backend.Embed{Out: p.Value(m.Cols), Table: m})
			large := *m
			large.Rows, large.Data = 256*m.Rows, slices.Repeat(m.Data, 256)
			compiled := start(b, p.Finish(p.Add(backend.Pick{In: x, Out: p.Like(x)}), &large), Options{}).Program.(*program)
			b.SetBytes(int64(len(large.Data)))
			for b.Loop() {
				if err := cmp.Or(compiled.packer.add(compiled.packed[0]), compiled.packer.flush()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
