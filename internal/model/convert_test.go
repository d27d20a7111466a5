package model_test

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

func openGGUF(t *testing.T, path string) *gguf.File {
	t.Helper()
	file, err := gguf.Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}

type values struct {
	shape []int
	all   []float32
}

// decoded returns a file's tensors, with fused experts taken apart.
func decoded(t *testing.T, file *gguf.File) map[string]values {
	t.Helper()
	tensors := map[string]values{}
	for _, name := range file.Names() {
		tensor, err := file.Tensor(name)
		must(t, err)
		all := make([]float32, len(tensor.Data)/tensor.Type.BlockBytes()*tensor.Type.BlockSize())
		quant.Decode(tensor.Type, all, tensor.Data)
		if !strings.Contains(name, "gate_up") {
			tensors[name] = values{tensor.Shape, all}
			continue
		}
		shape := []int{tensor.Shape[0], tensor.Shape[1] / 2, tensor.Shape[2]}
		for i, matrix := range slices.Collect(slices.Chunk(all, shape[1]*shape[2])) {
			half := strings.Replace(name, "gate_up", []string{"gate", "up"}[i%2], 1)
			tensors[half] = values{shape, append(tensors[half].all, matrix...)}
		}
	}
	return tensors
}

// The fixtures' GGUF files come from Python's gguf package, by llama.cpp's rules.
func TestConversionEqualsIndependentGGUF(t *testing.T) {
	for _, f := range append(modeltest.Fixtures(), modeltest.Target) {
		want := openGGUF(t, f.GGUF())
		for _, source := range []string{f.Folder(), f.GGUF()} {
			got := openGGUF(t, convert(t, source, ""))
			for _, key := range want.Keys() {
				nominal := key == "general.name" || f == modeltest.Ripple && key == "tokenizer.ggml.bos_token_id" // never added
				if !nominal && !reflect.DeepEqual(got.Value(key), want.Value(key)) {
					t.Errorf("%s: %s is %#v, want %#v", source, key, got.Value(key), want.Value(key))
				}
			}
			// Exponentials may differ in the last place.
			near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 2e-7*math.Abs(float64(b)) }
			extra := decoded(t, got)
			for name, w := range decoded(t, want) {
				if g := extra[name]; !slices.Equal(g.shape, w.shape) || !slices.EqualFunc(g.all, w.all, near) {
					t.Errorf("%s: tensor %s of shape %v differs from that of shape %v", source, name, g.shape, w.shape)
				}
				delete(extra, name)
			}
			for name := range extra {
				t.Errorf("%s: tensor %s is one too many", source, name)
			}
		}
	}
}

func TestMultiTokenHeadIsIgnoredAndKept(t *testing.T) {
	const name = "blk.3.nextn.enorm.weight"
	path := editedGGUF(t, modeltest.Qwen35, edits{
		"qwen35.block_count": uint32(4), "qwen35.nextn_predict_layers": uint32(1), name: filled(0, 1, 64),
	})
	if open(t, path, "").Fingerprint("") != open(t, modeltest.Qwen35.GGUF(), "").Fingerprint("") {
		t.Error("the multi-token head changed the plan")
	}
	if !slices.Contains(openGGUF(t, convert(t, path, "q8_0")).Names(), name) {
		t.Error("conversion dropped the multi-token head")
	}
}

func TestConversionKeepsRulesThatThePreTokenizersNameDoesNotImply(t *testing.T) {
	const text = "e\u0301 xy"
	encode := func(path string) []int32 { return open(t, path, "").Tokenizer.Encode(text, tokenizer.Options{}) }
	// No merge makes the new token.
	const token = `"added_tokens": [], "model": {"vocab": {"Ġxy": 322}`
	folder := func(patch string) string {
		dir := modeltest.Qwen3.Copy(t)
		patchJSON(t, filepath.Join(dir, "tokenizer.json"), patch)
		must(t, os.Remove(filepath.Join(dir, "tokenizer_config.json")))
		return dir
	}
	usual := encode(folder(`{` + token + `}}`))
	for _, patch := range []string{`{"normalizer": null, ` + token + `}}`, `{` + token + `, "ignore_merges": true}}`} {
		dir := folder(patch)
		if got, want := encode(convert(t, dir, "")), encode(dir); !slices.Equal(got, want) || slices.Equal(want, usual) {
			t.Errorf("%s: the GGUF gives %v and the folder %v, against the usual %v", patch, got, want, usual)
		}
	}
}

func TestConversionProgressAndCancel(t *testing.T) {
	m, dir := open(t, modeltest.Qwen3.Folder(), "q4_0"), t.TempDir()
	path := filepath.Join(dir, "out.gguf")
	var last, size int64
	must(t, m.Convert(t.Context(), path, func(done, total int64) { last, size = done, total }))
	if types := m.Types(); last != size || size != types[0].Bytes+types[1].Bytes {
		t.Errorf("progress ended at %d of %d for %v", last, size, types)
	}
	must(t, os.WriteFile(path, []byte("old"), 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := m.Convert(ctx, path, func(int64, int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	content, err := os.ReadFile(path)
	must(t, err)
	if left, _ := os.ReadDir(dir); len(left) != 1 || string(content) != "old" {
		t.Errorf("a cancelled conversion left %v, and %d bytes in the old file", left, len(content))
	}
}

func TestConversionRefusals(t *testing.T) {
	const llama3 = `{"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
		"high_freq_factor": 4, "original_max_position_embeddings": 64}}`
	for cause, path := range map[string]string{
		"already Q8_0":        convert(t, modeltest.Qwen3.Folder(), "q8_0"),
		"not finite":          editedGGUF(t, modeltest.Qwen3, edits{"blk.0.ffn_up.weight": filled(0xff, 96, 64)}),
		"norm_topk_prob":      patched(t, modeltest.Qwen3MoE, `{"norm_topk_prob": false}`),
		"output_gate_type":    patched(t, modeltest.FlashNext, `{"text_config": {"output_gate_type": "silu"}}`),
		"beta_fast":           patched(t, modeltest.Qwen2, `{"rope_scaling": {"beta_fast": 16}}`),
		"llama3 rope scaling": patched(t, modeltest.Qwen3, llama3),
	} {
		wantError(t, open(t, path, "q4_0").Convert(t.Context(), filepath.Join(t.TempDir(), "out.gguf"), nil), cause)
	}
}
