package model_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/sample"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path, quantize string) *model.Model {
	t.Helper()
	return openWith(t, path, model.Options{Quantize: quantize})
}

func openWith(t testing.TB, path string, opts model.Options) *model.Model {
	t.Helper()
	m, err := model.Open(path, opts)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

// convert writes a model as a temporary GGUF.
func convert(t testing.TB, path, quantize string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "converted.gguf")
	must(t, open(t, path, quantize).Convert(t.Context(), out, nil))
	modeltest.Age(t, out)
	return out
}

// patchJSON sets the keys of a JSON object's file, and of the objects in it, to those of patch.
func patchJSON(t testing.TB, path, patch string) {
	t.Helper()
	var merge func(into, from map[string]any)
	merge = func(into, from map[string]any) {
		for key, value := range from {
			old, wasObject := into[key].(map[string]any)
			if object, ok := value.(map[string]any); ok && wasObject {
				merge(old, object)
			} else {
				into[key] = value
			}
		}
	}
	var content, changes map[string]any
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, &content))
	must(t, json.Unmarshal([]byte(patch), &changes))
	merge(content, changes)
	data, err = json.Marshal(content)
	must(t, err)
	must(t, os.WriteFile(path, data, 0o600))
}

// patched returns a copy of a fixture's folder with changes to its config.json.
func patched(t testing.TB, f modeltest.Fixture, patch string) string {
	t.Helper()
	dir := f.Copy(t)
	patchJSON(t, filepath.Join(dir, "config.json"), patch)
	return dir
}

func TestSettingsFromEveryFormat(t *testing.T) {
	for _, want := range []struct {
		fixture  modeltest.Fixture
		family   string
		context  int
		bos      string
		sampling sample.Settings
	}{
		{modeltest.Llama, "llama", 2048, "<|begin_of_text|>", sample.Settings{Temperature: 0.75, TopP: 0.875, RepetitionPenalty: 1}},
		{modeltest.SmolLM, "llama", 2048, "", sample.Settings{Temperature: 0.6, TopP: 0.9, RepetitionPenalty: 1}},
		{modeltest.Qwen2, "qwen2", 2048, "", sample.Settings{Temperature: 0.5, TopK: 7, TopP: 0.8, MinP: 0.125, RepetitionPenalty: 1.25}},
		{modeltest.Qwen3, "qwen3", 131072, "", sample.Settings{Temperature: 0.6, TopK: 20, TopP: 0.95, RepetitionPenalty: 1}},
		{modeltest.Qwen35, "qwen3.5", 262144, "", sample.Settings{Temperature: 1, TopK: 20, TopP: 0.95, RepetitionPenalty: 1}},
	} {
		f := want.fixture
		var firstTokens []int32
		for _, path := range []string{f.Folder(), f.GGUF(), convert(t, f.Folder(), ""), convert(t, f.GGUF(), "q8_0")} {
			m := open(t, path, "")
			if m.Family != want.family || m.Context != want.context || m.Vocab != 323 {
				t.Errorf("%s: family %s, context %d, vocabulary %d", path, m.Family, m.Context, m.Vocab)
			}
			if !reflect.DeepEqual(m.Sampling, want.sampling) {
				t.Errorf("%s: sampling %+v, want %+v", path, m.Sampling, want.sampling)
			}
			if m.BOSText != want.bos || m.EOSText != "<|im_end|>" || !strings.HasPrefix(m.ChatTemplate, "{% for m in messages") {
				t.Errorf("%s: BOS %q, EOS %q, template %q", path, m.BOSText, m.EOSText, m.ChatTemplate)
			}
			if stops := m.Tokenizer.Decode(m.StopTokens); stops != "<|endoftext|><|im_end|>" {
				t.Errorf("%s: stops at %q", path, stops)
			}
			const text = "<|im_start|>Hello,  the 1234 <think>wörld"
			tokens := m.Tokenizer.Encode(text, tokenizer.Options{AddBOS: true, Special: true})
			if firstTokens == nil {
				firstTokens = tokens
			}
			if !slices.Equal(tokens, firstTokens) || m.Tokenizer.Decode(append(tokens, 322)) != want.bos+text {
				t.Errorf("%s: tokens %v, want %v", path, tokens, firstTokens)
			}
		}
	}
}

func TestLessCommonFolderSettings(t *testing.T) {
	dir := patched(t, modeltest.Qwen2, `{"eos_token_id": [7, 8], "max_position_embeddings": 512}`)
	patchJSON(t, filepath.Join(dir, "generation_config.json"), `{"eos_token_id": [9, 10], "do_sample": false}`)
	patchJSON(t, filepath.Join(dir, "tokenizer_config.json"),
		`{"chat_template": [{"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]}`)
	for _, path := range []string{dir, convert(t, dir, "")} {
		m := open(t, path, "")
		if len(m.StopTokens) != 6 || !slices.Equal(m.StopTokens[:4], []int32{7, 8, 9, 10}) {
			t.Errorf("%s: stop tokens %v", path, m.StopTokens)
		}
		if m.ChatTemplate != "b" || m.Sampling.Temperature != 0 || m.Context != 4*512 {
			t.Errorf("%s: template %q, temperature %v, context %d", path, m.ChatTemplate, m.Sampling.Temperature, m.Context)
		}
	}
}

func TestRippleStopsAndSamplesAlikeFromEveryFormat(t *testing.T) {
	f := modeltest.Ripple
	template, err := os.ReadFile(filepath.Join(f.Folder(), "chat_template.jinja"))
	must(t, err)
	for _, path := range []string{f.Folder(), f.GGUF(), convert(t, f.Folder(), "")} {
		m := open(t, path, "")
		if stops := m.Tokenizer.Decode(m.StopTokens); stops != "<|endoftext|><|im_end|>" || m.ChatTemplate != string(template) {
			t.Errorf("%s: stops at %q, with the template %q", path, stops, m.ChatTemplate)
		}
		if want := open(t, modeltest.Qwen35.Folder(), "").Sampling; !reflect.DeepEqual(m.Sampling, want) {
			t.Errorf("%s: sampling %+v, want %+v", path, m.Sampling, want)
		}
	}
}

func opNames(plan *backend.Plan) string {
	var kinds []string
	for _, op := range plan.Ops {
		kinds = append(kinds, reflect.TypeOf(op).Name())
	}
	return strings.Join(kinds, " ")
}

// The executor fuses neighbours, skips the last MLP for unwanted rows, and keeps a tied table once.
func TestPlanOrder(t *testing.T) {
	plan := open(t, modeltest.Qwen35Odd.Folder(), "").Plan
	const mlp = "Norm Linear Linear Gate Linear Add "
	const delta = "Norm Linear Linear Linear Linear Conv Delta Norm Gate Linear Add "
	const attention = "Norm Linear Linear Linear Linear Norm Norm Rotary Rotary Attention Gate Linear Add "
	if got := opNames(plan); got != "Embed "+delta+mlp+delta+mlp+attention+"Pick "+mlp+"Norm Linear" {
		t.Fatal(got)
	}
	if plan.Ops[0].(backend.Embed).Table != plan.Ops[len(plan.Ops)-1].(backend.Linear).Weight {
		t.Error("the tied head is another matrix than the embedding table")
	}
}

func TestAnInputIsRotatedOnceAndItsProductsAreNeighbours(t *testing.T) {
	for _, v := range modeltest.Variants() {
		lastProduct, rotated := map[backend.Value]int{}, map[backend.Value]bool{}
		for i, op := range open(t, v.Path, "").Plan.Ops {
			switch op := op.(type) {
			case backend.Linear:
				if last, ok := lastProduct[op.In]; ok && last != i-1 {
					t.Errorf("%s: %s is apart from the other products of its input", v.Name, op.Weight.Name)
				}
				lastProduct[op.In] = i
			case backend.Hadamard:
				if rotated[op.In] {
					t.Errorf("%s: op %d rotates a value again", v.Name, i)
				}
				rotated[op.In] = true
			}
		}
	}
}

func TestCacheTypeReachesEveryPlane(t *testing.T) {
	for _, v := range modeltest.Variants() {
		if v.Drafter == "" {
			continue
		}
		plan, planes := openDrafter(t, openWith(t, v.Path, model.Options{CacheType: "Q8_0"}), v.Drafter).Plan, map[backend.Storage]int{}
		for _, op := range slices.Concat(plan.Ops, plan.Entry(backend.DraftEntry).Ops) {
			switch op := op.(type) {
			case backend.Attention:
				planes[op.Storage]++
			case backend.Store:
				planes[op.Storage]++
			}
		}
		if len(planes) != 1 || planes[backend.StoreQ8] < 3 {
			t.Errorf("%s: ops by storage: %v", v.Name, planes)
		}
	}
	_, err := model.Open(modeltest.Qwen3.GGUF(), model.Options{CacheType: "q4_0"})
	wantError(t, err, `"q4_0"`, "f16, q8_0")
}

func TestQuantizeChoosesTypes(t *testing.T) {
	wide := modeltest.Random{Layers: 2, Width: 256}.Write(t)
	for _, c := range []struct {
		path, quantize string
		want           map[quant.Type]int
	}{
		{wide, "Q4_0", map[quant.Type]int{quant.Q4_0: 15, quant.F32: 9}},
		{wide, "q4_k_m", map[quant.Type]int{quant.Q4_K: 12, quant.Q6_K: 3, quant.F32: 9}},
		{modeltest.Qwen3.Folder(), "q4_k_m", map[quant.Type]int{quant.Q5_0: 12, quant.Q8_0: 3, quant.F32: 9}},
		{modeltest.Qwen2.GGUF(), "q8_0", map[quant.Type]int{quant.F16: 15, quant.F32: 11}},
		{convert(t, wide, "q5_1"), "q4_0", map[quant.Type]int{quant.Q5_1: 15, quant.F32: 9}},
	} {
		got := map[quant.Type]int{}
		for _, s := range open(t, c.path, c.quantize).Types() {
			got[s.Type] = s.Tensors
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s as %s: %v, want %v", c.path, c.quantize, got, c.want)
		}
	}
	_, err := model.Open(wide, model.Options{Quantize: "q9"})
	wantError(t, err, `"q9"`, "q4_k_m")
}
