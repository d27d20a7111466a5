package model_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/drafter"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func openDrafter(t *testing.T, m *model.Model, name string) *model.Drafter {
	t.Helper()
	d, err := m.OpenDrafter(name)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func measure(plan *backend.Plan) (backend.Memory, error) {
	b, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		return backend.Memory{}, err
	}
	footprint, err := b.Measure(plan, backend.Limits{Rows: 8, Logits: 8, Context: 64, Drafts: 7})
	return footprint.Host, err
}

func TestDraftersThatDoNotFitAreRefused(t *testing.T) {
	m, cases := open(t, modeltest.Target.Folder(), ""), map[string]string{}
	for patch, cause := range map[string]string{
		`{"hidden_size": 64}`:                              "hidden_size is 64, but the model that it is to draft for has 32",
		`{"vocab_size": 400}`:                              "vocab_size is 400, but",
		`{"draft_vocab_size": 100}`:                        "draft_vocab_size is 100, but",
		`{"num_target_layers": 36}`:                        "num_target_layers is 36, but",
		`{"dflash_config": {"target_layer_ids": [0,2,5]}}`: "target_layer_ids has 5, but the model that it is to draft for has 5 layers",
		`{"dflash_config": {"target_layer_ids": [0,2]}}`:   "fc.weight has the shape [32 96]",
		`{"dflash_config": {"target_layer_ids": []}}`:      "target_layer_ids must list",
		`{"dflash_config": {"mask_token_id": 323}}`:        "mask_token_id is 323",
		`{"dflash_config": {"mask_token_id": null}}`:       "mask_token_id is missing",
		`{"dflash_config": {"sample_from_anchor": true}}`:  "sample_from_anchor is not supported",
		`{"dflash_config": {"attention_sink_bias": true}}`: "attention_sink_bias is not supported",
		`{"dflash_config": {"conv_group_size": 5}}`:        "conv_group_size is 5, which does not divide",
		`{"dflash_config": {"selector_top_k": 1000}}`:      "selector_top_k is 1000",
		`{"attention_bias": true}`:                         "attention_bias is not supported",
		`{"architectures": ["Qwen3DSparkModel"]}`:          `"Qwen3DSparkModel" is not supported`,
		`{"architectures": ["DSpineDraftModel"]}`:          `"DSpineDraftModel" is not supported`,
		`{"architectures": ["DFlashDraftModel"]}`:          "is no part of a DFlash model",
		`{"speculators_model_type": "dspark"}`:             `speculators_model_type "dspark"`,
		`{"block_size": 1}`:                                "block_size is 1",
		`{"layer_types": ["full_attention"]}`:              "layer_types has 1 entries for 2 layers",
		`{"layer_types": ["full_attention", "linear"]}`:    `layer_types "linear"`,
		`{"sliding_window": null}`:                         "sliding_window is missing",
		`{"no_rope_layers": [2]}`:                          "no_rope_layers is 2",
		`{"quantization_config": {"quant_method": "fp8"}}`: "quantization_config is not supported",
	} {
		cases[patched(t, modeltest.DFlash2, patch)] = cause
	}
	for cause, e := range map[string]edits{
		"embedding_length is 64, but":          {"dflash.embedding_length": uint32(64)},
		"target_layers is 0":                   {"dflash.target_layers": []uint32{0, 1, 2}},
		"target_layers has 6, but":             {"dflash.target_layers": []int32{1, 2, 6}},
		"tokens has 2 entries":                 {"tokenizer.ggml.tokens": []string{"a", "b"}},
		"sample_from_anchor is not":            {"dflash.sample_from_anchor": true},
		"rope_pattern has 1 entries":           {"dflash.attention.rope_pattern": []bool{true}},
		"d2t gives":                            {"d2t": filled(0, 1, 8)},
		`"blk.0.attn_sinks.weight" is no`:      {"blk.0.attn_sinks.weight": filled(0, 1, 4)},
		"selector_successor.weight is missing": {"selector_successor.weight": nil},
	} {
		cases[editedGGUF(t, modeltest.DFlash2, e)] = cause
	}
	cases[modeltest.Llama.Folder()] = "to the drafter, but"
	cases[modeltest.Ripple.GGUF()], cases[modeltest.FlashNext.Folder()] = "cannot draft for another", "cannot draft for another"
	cases[filepath.Join(t.TempDir(), "absent")] = ": "
	for path, cause := range cases {
		_, err := m.OpenDrafter(path)
		wantError(t, err, path, cause)
	}

	for path, cause := range map[string]string{
		modeltest.Qwen3.GGUF():    "has no MTP head",
		modeltest.Qwen35.Folder(): "has no MTP head",
		editedGGUF(t, modeltest.Target, edits{"blk.5.nextn.hnorm.weight": nil}):                     "hnorm.weight is missing",
		editedGGUF(t, modeltest.Target, edits{"blk.5.nextn.embed_tokens.weight": filled(0, 1, 32)}): "no part of an MTP head",
	} {
		_, err := open(t, path, "").OpenDrafter("mtp")
		wantError(t, err, path, cause)
	}
	for _, path := range []string{modeltest.DFlash.Folder(), modeltest.DFlash.GGUF()} {
		wantRefusal(t, path, "is a drafter")
	}
}

func TestEachDrafterHasItsOwnStateAndSharesTheTargetsWeights(t *testing.T) {
	m := open(t, modeltest.Target.Folder(), "")
	alone, err := measure(m.Plan)
	must(t, err)
	target := m.Fingerprint("")
	seen := []string{target}
	for name, kind := range map[string]drafter.Kind{
		"mtp": drafter.MTP, modeltest.DFlashWindow.Folder(): drafter.DFlash, modeltest.DFlash2.GGUF(): drafter.DFlash2, modeltest.Qwen35Odd.GGUF(): drafter.SmallModel,
		editedGGUF(t, modeltest.DFlash2, edits{"fc.weight": filled(0, 32, 96)}): drafter.DFlash2,
		editedGGUF(t, modeltest.DFlash2, edits{"fc.weight": filled(1, 32, 96)}): drafter.DFlash2,
	} {
		d := openDrafter(t, m, name)
		both, err := measure(d.Plan)
		must(t, err)
		if d.Kind != kind || both.Page+both.Slot <= alone.Page+alone.Slot {
			t.Errorf("%s is a %s that takes %+v, against %+v without it", name, d.Kind, both, alone)
		}
		seen = append(seen, d.StateFingerprint(target, ""), d.StateFingerprint("another target", ""))

		packed := map[*backend.Matrix]bool{}
		for _, op := range slices.Concat(d.Plan.Ops, d.Plan.Entry(backend.DraftEntry).Ops) {
			if linear, ok := op.(backend.Linear); ok {
				packed[linear.Weight] = true
			}
		}
		for a := range packed {
			for b := range packed {
				if a != b && &a.Data[0] == &b.Data[0] && slices.Equal(a.RowIndex, b.RowIndex) {
					t.Errorf("%s: %s would be packed twice", name, a.Name)
				}
			}
		}
	}
	slices.Sort(seen)
	if len(slices.Compact(slices.Clone(seen))) != len(seen) || m.Fingerprint("") != target {
		t.Errorf("fingerprints repeat, or the target's has changed: %v", seen)
	}
}

func TestConversionQuantisesTheMTPHeadAsOpeningDoes(t *testing.T) {
	for _, source := range []string{modeltest.Target.Folder(), modeltest.Target.GGUF()} {
		converted := open(t, convert(t, source, "q4_0"), "")
		got, err := measure(openDrafter(t, converted, "mtp").Plan)
		must(t, err)
		want, err := measure(openDrafter(t, open(t, source, "q4_0"), "mtp").Plan)
		must(t, err)
		if got.Page != want.Page || got.Weights > want.Weights {
			t.Errorf("%s: converted, it takes %+v; opened, %+v", source, got, want)
		}
	}
}

func TestKnownDrafter(t *testing.T) {
	for name, want := range map[string]string{
		"Qwen/Qwen3-4B":                        "Qwen3-4B-DFlash-b16",
		"someone/Qwen3.5-4B-GGUF:Q4_K_M":       "Qwen3.5-4B-DFlash",
		"/models/qwen3.5-0.8b-UD-Q4_K_XL.gguf": "Qwen3.5-0.8B-DFlash",
		"Qwen3.8-27B.BF16-00001-of-00002.gguf": "Qwen3.8-27B-DFlash2",
		"ricursiveAI/Ripple-65B-Preview-NVFP4": "Ripple-65B-Preview-DFlash2",
		"Ripple-65B-Preview-AD-Q4_K_M.gguf":    "Ripple-65B-Preview-DFlash2",
		"Qwen/Qwen3-4B-Instruct-2507":          "",
		"z-lab/Qwen3.5-4B-DFlash":              "",
	} {
		got, ok := model.KnownDrafter(name)
		if _, repository, _ := strings.Cut(got, "/"); repository != want || ok != (want != "") {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

// fuzzDrafter requires that whatever is accepted as a drafter gives a plan that a backend takes.
func fuzzDrafter(f *testing.F, name, file string) {
	m := open(f, modeltest.Target.Folder(), "")
	f.Fuzz(func(t *testing.T, data []byte) {
		must(t, os.WriteFile(file, data, 0o600))
		modeltest.Age(t, file)
		d, err := m.OpenDrafter(name)
		if errors.Is(err, mem.ErrPanic) {
			t.Fatal(err)
		}
		if err == nil {
			_, err = measure(d.Plan)
			must(t, d.Close())
			must(t, err)
		}
	})
}

func FuzzDrafterConfig(f *testing.F) {
	addFile(f, filepath.Join(modeltest.DFlash2.Folder(), "config.json"))
	addFile(f, filepath.Join(modeltest.DFlash.Folder(), "config.json"))
	dir := modeltest.SpeculatorsCopy(f)
	addFile(f, filepath.Join(dir, "config.json"))
	fuzzDrafter(f, dir, filepath.Join(dir, "config.json"))
}

func FuzzDrafterGGUF(f *testing.F) {
	addFile(f, modeltest.DFlash2.GGUF())
	path := filepath.Join(f.TempDir(), "fuzz.gguf")
	fuzzDrafter(f, path, path)
}
