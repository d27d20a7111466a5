package model_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// flipBit changes a weight of a copy of the Qwen3 fixture, and keeps the file's size and time of modification.
func flipBit(t *testing.T, dir string) {
	t.Helper()
	path := filepath.Join(dir, "model.safetensors")
	info, err := os.Stat(path)
	must(t, err)
	data, err := os.ReadFile(path)
	must(t, err)
	data[len(data)-1000] ^= 1
	must(t, os.WriteFile(path, data, 0o600))
	must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
}

func TestFingerprintFollowsWhatChangesLogits(t *testing.T) {
	f := modeltest.Qwen3
	base := open(t, f.Folder(), "").Fingerprint("")
	for _, path := range []string{f.GGUF(), patched(t, f, `{"max_position_embeddings": 999, "eos_token_id": 1}`)} {
		if got := open(t, path, "").Fingerprint(""); got != base {
			t.Errorf("%s: %s, want %s", path, got, base)
		}
	}
	flipped := f.Copy(t)
	flipBit(t, flipped)
	seen := map[string]string{base: "the original"}
	for change, c := range map[string]struct{ path, quantize string }{
		"one bit": {flipped, ""},
		"q8_0":    {f.Folder(), "q8_0"},
		"q4_0":    {f.Folder(), "q4_0"},
		"epsilon": {patched(t, f, `{"rms_norm_eps": 2e-6}`), ""},
		"theta":   {patched(t, f, `{"rope_parameters": {"rope_theta": 1000001}}`), ""},
		"scale":   {patched(t, f, `{"rope_scaling": {"type": "yarn", "factor": 1, "attention_factor": 1.5}}`), ""},
	} {
		got := open(t, c.path, c.quantize).Fingerprint("")
		if other, ok := seen[got]; ok {
			t.Errorf("%s has the fingerprint of %s", change, other)
		}
		seen[got] = change
	}
}

// flipTensor returns a copy of a fixture in which the first tensor whose name ends in suffix has another lowest bit.
func flipTensor(t *testing.T, f modeltest.Fixture, suffix string) string {
	t.Helper()
	dir := f.Copy(t)
	file, err := safetensors.Open(dir)
	must(t, err)
	names, paths := file.Names(), file.Files()
	tensor, err := file.Array(names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, suffix) })])
	must(t, err)
	content := slices.Clone(tensor.Data)
	must(t, file.Close())
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		if at := bytes.Index(data, content); at >= 0 {
			data[at] ^= 1
			must(t, os.WriteFile(path, data, 0o600))
		}
	}
	return dir
}

func TestFingerprintFollowsTheLargeFamilies(t *testing.T) {
	const rotated = "prism.hadamard."
	seen := map[string]string{openWith(t, modeltest.Ripple.Folder(), model.Options{CacheType: "q8_0"}).Fingerprint(""): "q8_0 keys"}
	for change, path := range map[string]string{
		"Ripple":           modeltest.Ripple.Folder(),
		"window":           patched(t, modeltest.Ripple, `{"sliding_window": 38}`),
		"clamp":            patched(t, modeltest.Ripple, `{"ffn_clamp_threshold": 2}`),
		"embedding scale":  patched(t, modeltest.Ripple, `{"embed_scale": 2}`),
		"a mixture":        modeltest.Qwen3MoE.Folder(),
		"top":              patched(t, modeltest.Qwen3MoE, `{"num_experts_per_tok": 1}`),
		"an expert":        flipTensor(t, modeltest.Qwen3MoE, "experts.3.down_proj.weight"),
		"Flash-Next":       modeltest.FlashNext.Folder(),
		"budget":           patched(t, modeltest.FlashNext, `{"text_config": {"indexer_budget": 20}}`),
		"a shard":          flipTensor(t, modeltest.FlashNext, "shard_11.weight"),
		"a multiplier":     flipTensor(t, modeltest.FlashNext, "layer_multipliers"),
		"the index's gain": flipTensor(t, modeltest.FlashNext, "k_layernorm.weight"),
		"Bonsai":           modeltest.Bonsai.GGUF(),
		"no signs":         editedGGUF(t, modeltest.Bonsai, edits{rotated + "sign_mode": "identity"}),
		"tiled heads":      editedGGUF(t, modeltest.Bonsai, edits{rotated + "gdn_v_grouped": nil}),
		"NVFP4":            modeltest.NVFP4ModelOpt.Folder(),
		"a group's scale":  flipTensor(t, modeltest.NVFP4ModelOpt, "weight_scale"),
		"a global scale":   flipTensor(t, modeltest.NVFP4ModelOpt, "weight_scale_2"),
		"FP8":              modeltest.FP8Qwen.Folder(),
		"a tile's scale":   flipTensor(t, modeltest.FP8Qwen, "gate_proj.weight_scale_inv"),
	} {
		got := open(t, path, "").Fingerprint("")
		if other, ok := seen[got]; ok {
			t.Errorf("%s has the fingerprint of %s", change, other)
		}
		seen[got] = change
	}
}

func TestFingerprintIsRemembered(t *testing.T) {
	dir, cache := modeltest.Qwen3.Copy(t), t.TempDir()
	want := open(t, modeltest.Qwen3.Folder(), "").Fingerprint("")
	// fingerprint also reports whether the weights were read, which ends in releasing their pages.
	fingerprint := func(t *testing.T) (sum string, read bool) {
		m := open(t, dir, "")
		m.Plan.Ops[0].(backend.Embed).Table.Release = func([]byte) { read = true }
		sum = m.Fingerprint(cache)
		return sum, read
	}
	step := func(name string, wantSame, wantRead bool) {
		t.Run(name, func(t *testing.T) {
			if got, read := fingerprint(t); (got == want) != wantSame || read != wantRead {
				t.Errorf("same fingerprint: %v, weights read: %v", got == want, read)
			}
		})
	}
	time.Sleep(100 * time.Millisecond) // files younger than a clock tick are never remembered
	step("first start", true, true)
	step("second start", true, false)
	memos, err := filepath.Glob(filepath.Join(cache, "*", "*"))
	must(t, err)
	for _, memo := range memos {
		must(t, os.WriteFile(memo, make([]byte, 64), 0o600))
	}
	step("damaged memo", true, true)
	step("repaired memo", true, false)
	flipBit(t, dir)
	step("changed weight", false, true)
}
