package reference_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/backend/reference"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var limits = backend.Limits{Rows: 70, Logits: 70, Context: 128, Drafts: 3, Pages: 2, Slots: 2}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, v modeltest.Variant, quantize string) *backend.Plan {
	t.Helper()
	m, err := model.Open(v.Path, model.Options{CacheType: v.CacheType, Quantize: quantize})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	if v.Drafter == "" {
		return m.Plan
	}
	d, err := m.OpenDrafter(v.Drafter)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d.Plan
}

func newCPU(t *testing.T) backend.Backend {
	t.Helper()
	b, err := cpu.New(cpu.Options{Threads: 2})
	must(t, err)
	return b
}

// sameAsCPU compares every value and the state through a prompt, verified drafts, a drafter's pass and decoding.
func sameAsCPU(t *testing.T, plan *backend.Plan, prompt int) {
	t.Helper()
	tokens, pages := backendtest.RandomTokens(1, prompt+8), []int{1, 0}
	step := func(entry string, r backend.Run, keep ...int) backendtest.Step {
		r.Pages, r.Logits = pages, min(len(r.Tokens), 4)
		return backendtest.Step{Batch: backend.Batch{Entry: entry, Runs: []backend.Run{r}}, Keep: keep}
	}
	steps := []backendtest.Step{
		step("", backend.Run{Tokens: tokens[:prompt], Snapshots: []backend.Snapshot{{After: prompt / 2, Slot: 1}}}),
		step("", backend.Run{Tokens: tokens[prompt:][:4], Start: prompt, Drafts: 3}, 2),
	}
	for _, entry := range plan.Entries {
		steps = append(steps, step(entry.Name, backend.Run{Tokens: tokens[prompt+4:], Start: prompt + 3}))
	}
	steps = append(steps, step("", backend.Run{Tokens: tokens[:1], Start: prompt + 3}))
	if where := backendtest.Diff(t, newCPU(t), reference.Backend{}, plan, limits, steps); where != "" {
		t.Fatal(where)
	}
	fused, oracle := backendtest.Start(t, newCPU(t), plan, limits), backendtest.Start(t, reference.Backend{}, plan, limits)
	for _, step := range steps {
		backendtest.SameRows(t, fused.Do(step).Logits, oracle.Do(step).Logits)
	}
}

func TestEveryFamilyAndCacheTypeGivesTheCPUsBits(t *testing.T) {
	variants := modeltest.Variants()
	for _, f := range slices.Concat(modeltest.Fixtures(), []modeltest.Fixture{modeltest.BonsaiPTQ, modeltest.BonsaiTied, modeltest.NVFP4}) {
		variants = append(variants, modeltest.Variant{Name: string(f) + ".gguf", Path: f.GGUF()})
	}
	for _, d := range []modeltest.Fixture{modeltest.DFlash, modeltest.DFlashCausal, modeltest.DFlashWindow, modeltest.DFlash2, modeltest.Qwen35Odd} {
		variants = append(variants, modeltest.Variant{Name: "drafted", Path: modeltest.Target.GGUF(), Drafter: d.GGUF()})
	}
	seen := map[modeltest.Variant]bool{}
	for _, v := range variants {
		name, types := v.Name, []string{"f16", "q8_0"}
		if v.CacheType == "int8" { // its variants have every kind of attention
			types = []string{"int8"}
		}
		for _, v.CacheType = range types {
			v.Name = ""
			if seen[v] {
				continue
			}
			seen[v] = true
			t.Run(name+"/"+v.CacheType, func(t *testing.T) {
				plan := open(t, v, "")
				if _, err := plan.Layout(); err != nil && v.CacheType == "q8_0" {
					t.Skip(err)
				}
				sameAsCPU(t, plan, backend.PageTokens-2)
			})
		}
	}
}

func TestEveryWeightTypeGivesTheCPUsBits(t *testing.T) {
	v := modeltest.Variant{Path: modeltest.Random{Hybrid: true, Layers: 2, Width: 256}.Write(t)}
	for _, typ := range quant.Supported() {
		t.Run(typ.String(), func(t *testing.T) {
			plan, random := open(t, v, ""), rand.NewPCG(uint64(typ), 0)
			for _, op := range plan.Ops {
				if op, ok := op.(backend.Weighted); ok {
					for _, m := range op.Matrices() {
						*m = backend.Matrix{Rows: m.Rows, Cols: m.Cols, Stored: typ, Type: typ, Data: make([]byte, m.Rows*typ.RowBytes(m.Cols))}
						quant.Random(typ, m.Data, 0.06, random)
					}
				}
			}
			sameAsCPU(t, plan, 2)
		})
	}
	for _, quantize := range []string{"q8_0", "q4_0"} {
		t.Run("quantised at load to "+quantize, func(t *testing.T) { sameAsCPU(t, open(t, v, quantize), 2) })
	}
}

// pinnedState has, for each version of the numerics, digests of the pages and the slot that some tokens leave in
// zeroed memory. Users' cache files hold such bytes.
var pinnedState = map[int]map[string]string{1: {
	"llama":           "103f2b1a1367414a",
	"qwen2":           "c145040392a66365",
	"qwen3":           "442cd9cefaaf7917",
	"qwen35":          "91a3165e99a9c239",
	"qwen3-moe":       "f4e8a21eac6c0f7d",
	"qwen35-moe":      "99ba5a1372505d15",
	"qwen35-moe-q8_0": "6c5cbfbec8ba7620",
	"flash-next":      "f458399c63e3ecd8",
	"ripple":          "d38a0ef6c0ce1d6f",
	"ripple-q8_0":     "ae1f3c93489ae199",
	"bonsai":          "06814048a4d29b7a",
	"nvfp4":           "fd7908afe3f4356d",
	"fp8":             "71092a3ac686305e",
}}

func TestStateHasItsPinnedBytes(t *testing.T) {
	tokens, pinned, checked := make([]int32, 70), pinnedState[backend.NumericsVersion], 0
	for i := range tokens {
		tokens[i] = int32(i * i % 71)
	}
	for _, v := range modeltest.Variants() {
		if pinned[v.Name] == "" {
			continue
		}
		checked++
		p, err := reference.Backend{}.Compile(open(t, v, ""), limits)
		must(t, err)
		refs := []backend.Ref{{Kind: backend.Page}, {Kind: backend.Page, N: 1}, {Kind: backend.Slot}}
		for _, ref := range refs {
			must(t, p.Reserve(ref))
		}
		must(t, p.Run(&backend.Batch{Runs: []backend.Run{{Tokens: tokens, Pages: []int{0, 1}}}}, new(backend.Outputs)))
		digest := sha256.New()
		for _, ref := range refs {
			state, err := backend.StateBytes(p, ref)
			must(t, err)
			digest.Write(state)
		}
		if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != pinned[v.Name] {
			t.Errorf("%s leaves %s, want %s", v.Name, got, pinned[v.Name])
		}
	}
	if checked == 0 || checked != len(pinned) {
		t.Errorf("%d of %d pinned models were found", checked, len(pinned))
	}
}
