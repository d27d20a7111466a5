package model_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/idem-llm/idem/internal/files/safetensors"
	"github.com/idem-llm/idem/internal/files/weights"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestTextFilesAsPeopleSaveThem(t *testing.T) {
	wide := func(text []byte) []byte {
		data, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+string(text))))
		must(t, err)
		return data
	}
	crlf := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) }
	for _, f := range []modeltest.Fixture{modeltest.Llama, modeltest.Ripple} { // an index; a template of several lines
		want := open(t, f.Folder(), "")
		for name, save := range map[string]func([]byte) []byte{
			"BOM":    func(text []byte) []byte { return append([]byte("\ufeff"), text...) },
			"CRLF":   crlf,
			"UTF-16": func(text []byte) []byte { return wide(crlf(text)) },
		} {
			dir := filepath.Join(t.TempDir(), "my models")
			must(t, os.Rename(f.Copy(t), dir))
			paths, err := filepath.Glob(filepath.Join(dir, "*.j*"))
			must(t, err)
			for _, path := range paths {
				text, err := os.ReadFile(path)
				must(t, err)
				must(t, os.WriteFile(path, save(text), 0o600))
			}
			got := open(t, dir, "")
			if got.Fingerprint("") != want.Fingerprint("") || got.ChatTemplate != want.ChatTemplate || got.Tokenizer.Len() != want.Tokenizer.Len() ||
				!slices.Equal(got.StopTokens, want.StopTokens) || !reflect.DeepEqual(got.Sampling, want.Sampling) {
				t.Errorf("%s saved with %s is another model", f, name)
			}
		}
	}
}

func TestMatricesThatAGGUFJoins(t *testing.T) {
	f, e := modeltest.FlashNext, edits{}
	file, joined := openGGUF(t, f.GGUF()), map[string]bool{}
	for _, name := range file.Names() {
		for whole, pair := range map[string][2]string{
			".attn_qkv_gate.":       {".attn_qkv.", ".attn_gate."},
			".ssm_beta_alpha.":      {".ssm_beta.", ".ssm_alpha."},
			".hc_attn_down_inject.": {".hc_attn_down.", ".hc_attn_inject."},
			".hc_ffn_down_inject.":  {".hc_ffn_down.", ".hc_ffn_inject."},
		} {
			if !strings.Contains(name, pair[0]) {
				continue
			}
			first, err := file.Tensor(name)
			must(t, err)
			second, err := file.Tensor(strings.Replace(name, pair[0], pair[1], 1))
			must(t, err)
			e[first.Name], e[second.Name], joined[whole] = nil, nil, true
			e[strings.Replace(name, pair[0], whole, 1)] = weights.Tensor{
				Type: first.Type, Shape: []int{first.Shape[0] + second.Shape[0], first.Shape[1]}, Data: slices.Concat(first.Data, second.Data),
			}
		}
	}
	path, want := editedGGUF(t, f, e), open(t, f.GGUF(), "").Fingerprint("")
	if len(joined) != 4 || open(t, path, "").Fingerprint("") != want || open(t, convert(t, path, ""), "").Fingerprint("") != want {
		t.Errorf("joining %v gave another model", joined)
	}
}

func TestRipplesLessCommonKeys(t *testing.T) {
	fingerprint := func(e edits) string { return open(t, editedGGUF(t, modeltest.Ripple, e), "").Fingerprint("") }
	const clamp, base = "ricursive.swiglu_clamp", "ricursive.rope.freq_base"
	file, want := openGGUF(t, modeltest.Ripple.GGUF()), fingerprint(nil)
	c := file.Value(clamp).(float32)
	if fingerprint(edits{clamp: []float32{c, c, c}}) != want || fingerprint(edits{clamp: []float32{c, c, 0}}) == want {
		t.Error("a clamp for each layer is not obeyed")
	}
	if fingerprint(edits{base: float32(77), base + "_swa": file.Value(base)}) != want {
		t.Error("the sliding layers' base is not obeyed")
	}
}

func TestQuantisingAtLoadEqualsConvertingForEveryFamily(t *testing.T) {
	for _, path := range []string{
		modeltest.Qwen3MoE.Folder(), modeltest.Ripple.Folder(), modeltest.Qwen35MoE.GGUF(), modeltest.FlashNext.GGUF(),
	} {
		tokens, _ := modeltest.FlashNext.Reference(t)
		plain, loaded := digest(t, logits(t, open(t, path, ""), tokens)), digest(t, logits(t, open(t, path, "q4_k_m"), tokens))
		if converted := digest(t, logits(t, open(t, convert(t, path, "q4_k_m"), ""), tokens)); converted != loaded || loaded == plain {
			t.Errorf("%s: logits %s as stored, %s quantised at load and %s converted", path, plain, loaded, converted)
		}
	}
}

func TestSettingsThatChangeNothingAreAccepted(t *testing.T) {
	f := modeltest.Qwen3
	want := open(t, f.Folder(), "").Fingerprint("")
	for name, path := range map[string]string{
		"folder": patched(t, f, `{"partial_rotary_factor": 1, "rope_scaling": null, "rope_parameters": {"rope_type": null, "factor": 1}}`),
		"GGUF": editedGGUF(t, f, edits{
			"qwen3.attention.sliding_window": uint32(131072), "qwen3.attention.causal": true,
			"qwen3.rope.scaling.factor": float32(0), "qwen3.rope.scaling.attn_factor": float32(1),
		}),
		"copy of the head": withCopiedHead(t, f),
	} {
		if open(t, path, "").Fingerprint("") != want {
			t.Errorf("%s: it is another model", name)
		}
	}
}

func TestAnEmptyRopeScalingHidesNoRopeParameters(t *testing.T) {
	const yarn = `"rope_parameters": {"rope_type": "yarn", "factor": 2}`
	fingerprint := func(patch string) string { return open(t, patched(t, modeltest.Qwen3, patch), "").Fingerprint("") }
	if fingerprint(`{"rope_scaling": {}, `+yarn+`}`) != fingerprint(`{`+yarn+`}`) {
		t.Error("the scaling was dropped")
	}
}

// withCopiedHead returns a tied fixture's folder with its embedding stored again as the head, in a second shard.
func withCopiedHead(t *testing.T, f modeltest.Fixture) string {
	t.Helper()
	file, err := safetensors.Open(f.Folder())
	must(t, err)
	defer func() { must(t, file.Close()) }()
	table, err := file.Array("model.embed_tokens.weight")
	must(t, err)
	shards := map[string]string{"lm_head.weight": "head"}
	for _, name := range file.Names() {
		shards[name] = "rest"
	}
	index, err := json.Marshal(map[string]any{"weight_map": shards})
	must(t, err)
	header := fmt.Sprintf(`{"lm_head.weight": {"dtype": %q, "shape": [%d, %d], "data_offsets": [0, %d]}}`,
		table.Dtype, table.Shape[0], table.Shape[1], len(table.Data))
	dir := f.Copy(t)
	must(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "rest")))
	must(t, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), index, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "head"), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), table.Data), 0o600))
	return dir
}
