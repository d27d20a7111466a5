package cpu

import (
	"fmt"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
)

// BenchmarkAttention times one layer's attention at depth. Enough sequences take turns that their
// state comes from memory, as it does when a model's weights pass through the caches in between.
func BenchmarkAttention(b *testing.B) {
	const depth, chunk = 32 << 10, 128
	for _, shape := range []struct {
		name string
		attentionCase
	}{
		{"qwen3", attentionCase{heads: 16, kvHeads: 8, headDim: 128}},
		{"ripple", attentionCase{heads: 80, kvHeads: 8, headDim: 128}},
		{"ripple-window", attentionCase{heads: 80, kvHeads: 8, headDim: 128, window: 1024}},
		{"flash-dense", attentionCase{heads: 24, kvHeads: 2, headDim: 256}},
		{"flash-sparse", attentionCase{heads: 24, kvHeads: 2, headDim: 256, block: 4, top: 512, indexHeads: 4, indexDim: 128}},
	} {
		for _, shape.storage = range []backend.Storage{backend.StoreF16, backend.StoreQ8} {
			b.Run(fmt.Sprint(shape.name, "/", shape.storage.Type()), func(b *testing.B) {
				p, runs := fillForBenchmark(b, shape.attentionCase, depth, chunk)
				for _, rows := range []int{1, chunk} {
					b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) { timeAttention(b, p, runs, rows) })
				}
			})
		}
	}
}

// fillForBenchmark returns a run for each sequence, after depth positions that a Store has written.
func fillForBenchmark(b *testing.B, c attentionCase, depth, chunk int) (backend.Program, []backend.Run) {
	const stateBytes = 128 << 20
	cpu, err := New(Options{})
	if err != nil {
		b.Fatal(err)
	}
	plan, pages := c.withDraft(backend.Mask{}), (depth+chunk)/pageTokens
	limits := backend.Limits{Rows: chunk, Logits: 1, Context: depth + chunk}
	sizes, err := cpu.Measure(plan, limits)
	if err != nil {
		b.Fatal(err)
	}
	limits.Slots = ceilDiv(stateBytes, pages*int(sizes.Page)+int(sizes.Slot))
	limits.Pages = limits.Slots * pages
	p, err := cpu.Compile(plan, limits)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = p.Close() })
	runs := make([]backend.Run, limits.Slots)
	for i := range runs {
		r := &runs[i]
		for page := range pages {
			r.Pages = append(r.Pages, i*pages+page)
		}
		if c.window > 0 {
			r.Start = depth - c.window
		}
		for r.Slot = i; r.Start < depth; r.Start += chunk {
			r.Tokens = randomTokens(uint64(r.Start), chunk)
			if err := p.Run(&backend.Batch{Runs: runs[i : i+1]}, new(backend.Outputs)); err != nil {
				b.Fatal(err)
			}
		}
	}
	return p, runs
}

func timeAttention(b *testing.B, p backend.Program, runs []backend.Run, rows int) {
	var out backend.Outputs
	for i := 0; b.Loop(); i++ {
		r := runs[i%len(runs)]
		r.Tokens = r.Tokens[i%(len(r.Tokens)-rows+1):][:rows]
		if err := p.Run(&backend.Batch{Entry: backend.DraftEntry, Runs: []backend.Run{r}}, &out); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*rows), "µs/token")
}
