package model_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/modeltest"
	"github.com/idem-llm/idem/internal/quant"
	"github.com/idem-llm/idem/internal/weights"
	"github.com/idem-llm/idem/internal/weights/gguf"
)

// wantError requires one line that has each of the parts once.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || strings.Count(err.Error(), part) != 1 || strings.Contains(err.Error(), "\n") {
			t.Errorf("got the error %v, want one line with %q", err, part)
		}
	}
}

func wantRefusal(t *testing.T, path, cause string) {
	t.Helper()
	m, err := model.Open(path, model.Options{})
	if err == nil {
		must(t, m.Close())
	}
	wantError(t, err, path, cause)
}

// edits are a GGUF's new keys and tensors. A nil value removes the key or tensor.
type edits map[string]any

func editedGGUF(t *testing.T, f modeltest.Fixture, e edits) string {
	t.Helper()
	file, err := gguf.Open(f.GGUF())
	must(t, err)
	defer func() { must(t, file.Close()) }()
	var specs []gguf.TensorSpec
	add := func(name string, tensor weights.Tensor) {
		specs = append(specs, gguf.TensorSpec{Name: name, Type: tensor.Type, Shape: tensor.Shape, Data: func(w io.Writer) error {
			_, err := w.Write(tensor.Data)
			return err
		}})
	}
	var metadata gguf.Metadata
	for _, key := range file.Keys() {
		if _, edited := e[key]; !edited {
			metadata.Set(key, file.Value(key))
		}
	}
	for _, name := range file.Names() {
		if _, edited := e[name]; !edited {
			tensor, err := file.Tensor(name)
			must(t, err)
			add(name, tensor)
		}
	}
	for key, value := range e {
		if tensor, ok := value.(weights.Tensor); ok {
			add(key, tensor)
		} else if value != nil {
			metadata.Set(key, value)
		}
	}
	path := filepath.Join(t.TempDir(), "edited.gguf")
	must(t, gguf.Write(path, &metadata, specs))
	return path
}

// filled returns a float32 tensor whose bytes are all b.
func filled(b byte, rows, cols int) weights.Tensor {
	return weights.Tensor{Type: quant.F32, Shape: []int{rows, cols}, Data: []byte(strings.Repeat(string([]byte{b}), 4*rows*cols))}
}

func TestBadConfig(t *testing.T) {
	for f, cases := range map[modeltest.Fixture]map[string]string{
		modeltest.Qwen3: {
			`{"model_type": "qwen2_moe"}`:                       `config.json: model_type "qwen2_moe" is not supported`,
			`{"model_type": null}`:                              "model_type is missing",
			`{"hidden_size": "64"}`:                             "hidden_size must be a number",
			`{"hidden_size": 64.5}`:                             "hidden_size is 64.5",
			`{"num_hidden_layers": 1e12}`:                       "num_hidden_layers is 1e+12",
			`{"num_attention_heads": 0}`:                        "num_attention_heads is 0",
			`{"num_key_value_heads": 3}`:                        "num_key_value_heads is 3, which does not divide",
			`{"head_dim": 23}`:                                  "head_dim gives 23",
			`{"rms_norm_eps": -1}`:                              "rms_norm_eps is -1",
			`{"hidden_act": "gelu"}`:                            `hidden_act "gelu"`,
			`{"use_sliding_window": true}`:                      "use_sliding_window is not supported",
			`{"quantization_config": {"quant_method": "exl3"}}`: `quantization_config.quant_method "exl3" is not supported`,
			`{"rope_scaling": {"rope_type": "dynamic"}}`:        `rope_scaling.rope_type "dynamic"`,
			`{"rope_parameters": {"rope_type": "yarn"}}`:        "rope_parameters.factor is missing",
			`{"rope_parameters": {"rope_theta": 0}}`:            "rope_parameters.rope_theta is 0",
			`{"layer_types": ["full_attention", "sliding"]}`:    `layer_types "sliding"`,
			`{"eos_token_id": [1, 323]}`:                        "eos_token_id is 323",
			`{"num_hidden_layers": 3}`:                          "tensor model.layers.2.input_layernorm.weight is missing",
			`{"num_hidden_layers": 1}`:                          `tensor "model.layers.1.input_layernorm.weight" is no part`,
			`{"tie_word_embeddings": false}`:                    "tensor lm_head.weight is missing",
			`{"intermediate_size": 4000000}`:                    "gate_proj.weight has the shape [96 64], but the configuration needs [4000000 64]",
		},
		modeltest.Llama: {`{"rope_scaling": {"high_freq_factor": 1}}`: "high_freq_factor must exceed"},
		modeltest.Qwen35: {
			`{"text_config": {"linear_num_key_heads": 4}}`:                      "text_config.linear_num_key_heads is 4",
			`{"text_config": {"layer_types": []}}`:                              "layer_types has 0 entries for 3 layers",
			`{"text_config": {"output_gate_type": "sigmoid"}}`:                  `output_gate_type "sigmoid"`,
			`{"text_config": {"rope_parameters": {"partial_rotary_factor":0}}}`: "partial_rotary_factor gives 0",
		},
	} {
		for patch, cause := range cases {
			wantRefusal(t, patched(t, f, patch), cause)
		}
	}
}

func TestBadFolder(t *testing.T) {
	for _, c := range []struct{ file, content, cause string }{
		{"config.json", "", "config.json: the file is missing"},
		{"config.json", "[]", "config.json: not a JSON object"},
		{"config.json", `{"a":`, "config.json: unexpected end"},
		{"tokenizer.json", "", "tokenizer.json: the file is missing"},
		{"tokenizer.json", "{", "tokenizer.json: "},
		{"generation_config.json", `{"top_p": 7}`, "generation_config.json: top_p is 7"},
		{"tokenizer_config.json", `{"chat_template": []}`, "no template named default"},
		{"model.safetensors", "\x10\x00\x00\x00\x00\x00\x00\x00{", "model.safetensors: "},
		{"model.safetensors", "\x4d\x00\x00\x00\x00\x00\x00\x00" +
			`{"model.embed_tokens.weight":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}x`, "U8"},
	} {
		dir := modeltest.Qwen3.Copy(t)
		if path := filepath.Join(dir, c.file); c.content == "" {
			must(t, os.Remove(path))
		} else {
			must(t, os.WriteFile(path, []byte(c.content), 0o600))
		}
		wantRefusal(t, dir, c.cause)
	}
	wantRefusal(t, filepath.Join(modeltest.Qwen3.Folder(), "model.safetensors"), "name the folder")
	wantRefusal(t, filepath.Join(t.TempDir(), "nothing"), "nothing: ")
}

func TestBadGGUF(t *testing.T) {
	for f, cases := range map[modeltest.Fixture]map[string]edits{
		modeltest.Llama: {
			`general.architecture "gemma3" is not supported`: {"general.architecture": "gemma3"},
			"llama.block_count is missing":                   {"llama.block_count": nil},
			"llama.block_count is 4000000000":                {"llama.block_count": uint32(4e9)},
			"llama.attention.head_count_kv must be a number": {"llama.attention.head_count_kv": []int32{2, 2}},
			"mixtures of experts":                            {"llama.expert_count": uint32(8)},
			`llama.rope.scaling.type "linear"`:               {"llama.rope.scaling.type": "linear"},
			"linear scaling":                                 {"llama.rope.scaling.factor": float32(2)},
			"llama.rope.dimension_count gives 14":            {"llama.rope.dimension_count": uint32(14)},
			"rope_freqs.weight holds 0":                      {"rope_freqs.weight": filled(0, 1, 6)},
			"tokenizer.ggml.tokens is missing":               {"tokenizer.ggml.tokens": nil},
			"tokenizer.ggml.eos_token_id is 999":             {"tokenizer.ggml.eos_token_id": uint32(999)},
			`"novel"`:                                        {"tokenizer.ggml.pre": "novel"},
			"tensor blk.1.ffn_up.weight is missing":          {"blk.1.ffn_up.weight": nil},
			"blk.0.attn_k.weight has the shape [42 24]":      {"blk.0.attn_k.weight": filled(0, 42, 24)},
			`"blk.0.ffn_up.bias" is no part`:                 {"blk.0.ffn_up.bias": filled(0, 1, 52)},
			"output_norm.weight has a value that is not":     {"output_norm.weight": filled(0xff, 1, 42)},
		},
		modeltest.Qwen35: {
			"qwen35.ssm.inner_size is 97":         {"qwen35.ssm.inner_size": uint32(97)},
			"qwen35.nextn_predict_layers is 3":    {"qwen35.nextn_predict_layers": uint32(3)},
			`"blk.3.attn_norm.weight" is no part`: {"blk.3.attn_norm.weight": filled(0, 1, 64)},
		},
	} {
		for cause, e := range cases {
			wantRefusal(t, editedGGUF(t, f, e), cause)
		}
	}
}

// fuzzFile opens path with each input as the content of file.
func fuzzFile(f *testing.F, path, file string) {
	f.Fuzz(func(t *testing.T, data []byte) {
		must(t, os.WriteFile(file, data, 0o600))
		m, err := model.Open(path, model.Options{})
		if err == nil {
			must(t, m.Close())
		} else if text := err.Error(); !strings.HasPrefix(text, path) || strings.Contains(text, "\n") {
			t.Errorf("the error is not one line about the model: %q", text)
		}
	})
}

func addFile(f *testing.F, path string) {
	data, err := os.ReadFile(path)
	must(f, err)
	f.Add(data)
}

func FuzzConfig(f *testing.F) {
	for _, fixture := range modeltest.Fixtures() {
		addFile(f, filepath.Join(fixture.Folder(), "config.json"))
	}
	dir := modeltest.Qwen35Odd.Copy(f)
	fuzzFile(f, dir, filepath.Join(dir, "config.json"))
}

func FuzzGGUF(f *testing.F) {
	addFile(f, modeltest.SmolLM.GGUF())
	addFile(f, modeltest.Qwen35Odd.GGUF())
	path := filepath.Join(f.TempDir(), "fuzz.gguf")
	fuzzFile(f, path, path)
}
