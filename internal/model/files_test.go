package model_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/idem-llm/idem/internal/modeltest"
	"github.com/idem-llm/idem/internal/weights"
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
