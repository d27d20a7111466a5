package cpu

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// speculate runs sequences side by side with drafts that turn wrong at random, and keeps the right
// ones. It returns the logits of each sequence's true tokens.
func speculate(t *testing.T, p backend.Program, r *rand.Rand, tokens [][]int32) [][][]float32 {
	t.Helper()
	pages, logits := r.Perm(p.Limits().Pages), make([][][]float32, len(tokens))
	for {
		var batch backend.Batch
		var keep []int
		for i, sequence := range tokens {
			rest := sequence[len(logits[i]):]
			if len(rest) == 0 {
				continue
			}
			firm := min(1+r.IntN(2)*r.IntN(4), len(rest))
			drafts := r.IntN(1 + []int{1, 4, 4, 8, maxDrafts}[r.IntN(5)])
			right := min([]int{r.IntN(drafts + 1), drafts}[r.IntN(2)], len(rest)-firm)
			batch.Runs = append(batch.Runs, backend.Run{
				Tokens: slices.Concat(rest[:firm+right], randomTokens(r.Uint64(), drafts-right)), Start: len(logits[i]),
				Pages: pages[i*testPages:], Slot: i, Logits: firm + drafts, Drafts: drafts,
			})
			keep = append(keep, right)
		}
		if len(keep) == 0 {
			return logits
		}
		var out backend.Outputs
		if err := cmp.Or(p.Run(&batch, &out), p.Keep(keep)); err != nil {
			t.Fatal(err)
		}
		for i, run := range batch.Runs {
			for _, row := range out.Logits[:run.Logits-run.Drafts+keep[i]] {
				logits[run.Slot] = append(logits[run.Slot], slices.Clone(row))
			}
			out.Logits = out.Logits[run.Logits:]
		}
	}
}

func TestKeptDraftsEqualPlainDecoding(t *testing.T) {
	wide := smallShape
	wide.keyDim, wide.valueDim = 128, 160 // more than one strip of each whole plane
	available, _ := ISAs()
	for name, plan := range map[string]*backend.Plan{"ragged": randomPlan(oddShape, quant.F16), "wide": randomPlan(wide, quant.Q8_0)} {
		tokens := [][]int32{randomTokens(7, 170), randomTokens(8, 90), randomTokens(9, 20)}
		plain := compileForTest(t, plan, Options{Threads: 1})
		var logits [][][]float32
		var slots [][]byte
		for _, sequence := range tokens {
			logits, slots = append(logits, play(t, plain, always(1), sequence)), append(slots, slices.Clone(plain.(*program).Slot(0)))
		}
		for seed, isa := range available {
			t.Run(name+"/"+isa, func(t *testing.T) {
				p, r := compileForTest(t, plan, Options{ISA: isa, Threads: 3}), rand.New(rand.NewPCG(uint64(seed), 0))
				for range 1 + 4*min(seed, 1) { // plain Go comes first, and is slow
					play(t, p, always(1), tokens[0][:1]) // for its poison
					for i, got := range speculate(t, p, r, tokens) {
						sameLogits(t, got, logits[i])
						if !bytes.Equal(p.(*program).Slot(i), slots[i]) {
							t.Fatalf("sequence %d ends with another state than plain decoding leaves", i)
						}
					}
				}
			})
		}
	}
}

func TestKeepRefusesWhatWasNotDrafted(t *testing.T) {
	p := compileForTest(t, randomPlan(smallShape, quant.F16), Options{})
	mustRun(t, p, &backend.Batch{Runs: []backend.Run{{Tokens: []int32{1, 2, 3}, Pages: []int{0}, Drafts: 2}}})
	for _, c := range []struct {
		rows []int
		want string
	}{{[]int{3}, "3 of 2"}, {[]int{-1}, "-1 of 2"}, {[]int{1, 1}, "for each run"}, {[]int{2}, ""}, {[]int{2}, "only once"}} {
		if err := p.Keep(c.rows); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("keeping %v: got %v, want %q", c.rows, err, c.want)
		}
	}
}

func TestKeepAllocatesNothing(t *testing.T) {
	p := compileForTest(t, randomPlan(smallShape, quant.Q8_0), Options{Threads: 2})
	batch, keep := backend.Batch{Runs: []backend.Run{{Tokens: []int32{1, 2, 3}, Pages: []int{0}, Logits: 3, Drafts: 2}}}, []int{1}
	var out backend.Outputs
	var err error
	if n := testing.AllocsPerRun(20, func() { err = cmp.Or(err, p.Run(&batch, &out), p.Keep(keep)) }); n > 0 || err != nil {
		t.Errorf("%v allocations, error %v", n, err)
	}
}
