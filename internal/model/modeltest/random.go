package modeltest

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// Random describes a seeded random model with the fixtures' tokenizer and template, and a context of
// 131,072. Its weights are the same on every machine.
type Random struct {
	Seed   uint64
	Hybrid bool // Qwen3.5, with attention in every second layer, instead of Qwen3
	Layers int
	Width  int // a multiple of 16; every matrix has Width or 2·Width columns
	Rows   int // of the vocabulary, for a test that replaces the tokenizer; by default the fixtures' 323
}

func (r Random) vocab() int { return cmp.Or(r.Rows, 323) }

// Write makes a temporary Hugging Face folder of float32 weights and returns its path.
func (r Random) Write(t testing.TB) string {
	t.Helper()
	dir := Qwen3.Copy(t)
	config := map[string]any{
		"model_type": "qwen3", "vocab_size": r.vocab(), "tie_word_embeddings": true, "max_position_embeddings": 131072,
		"num_hidden_layers": r.Layers, "hidden_size": r.Width, "intermediate_size": 2 * r.Width,
		"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": r.Width / 4,
		"rms_norm_eps": 1e-6, "rope_theta": 1e4,
	}
	if r.Hybrid {
		config["model_type"], config["full_attention_interval"] = "qwen3_5_text", 2
		config["partial_rotary_factor"], config["linear_conv_kernel_dim"] = 0.5, 4
		config["linear_num_key_heads"], config["linear_key_head_dim"] = 2, r.Width/4
		config["linear_num_value_heads"], config["linear_value_head_dim"] = 4, r.Width/4
	}
	text, err := json.Marshal(config)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), text, 0o600))

	w := r.tensors()
	header, err := json.Marshal(w.header)
	check(t, err)
	for len(header)%8 != 0 {
		header = append(header, ' ')
	}
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), append(file, w.data...), 0o600))
	return dir
}

func (r Random) tensors() *tensorWriter {
	w := &tensorWriter{random: rand.New(rand.NewPCG(r.Seed, 0)), header: map[string]any{}}
	e, gain := r.Width, 1.0
	if r.Hybrid {
		gain = 0 // the file holds each gain less one
	}
	w.add("embed_tokens.weight", 0, 2/math.Sqrt(float64(e)), r.vocab(), e)
	w.add("norm.weight", gain, 0.2, e)
	for i := range r.Layers {
		layer := fmt.Sprintf("layers.%d.", i)
		w.add(layer+"input_layernorm.weight", gain, 0.2, e)
		w.add(layer+"post_attention_layernorm.weight", gain, 0.2, e)
		w.matrix(layer+"mlp.gate_proj", 2*e, e)
		w.matrix(layer+"mlp.up_proj", 2*e, e)
		w.matrix(layer+"mlp.down_proj", e, 2*e)
		if p := layer + "linear_attn."; r.Hybrid && i%2 == 0 {
			w.matrix(p+"in_proj_qkv", 2*e, e)
			w.matrix(p+"in_proj_z", e, e)
			w.matrix(p+"in_proj_a", 4, e)
			w.matrix(p+"in_proj_b", 4, e)
			w.matrix(p+"out_proj", e, e)
			w.add(p+"conv1d.weight", 0, 0.5, 2*e, 1, 4)
			w.add(p+"A_log", -1, 1, 4)
			w.add(p+"dt_bias", -2.5, 1, 4)
			w.add(p+"norm.weight", 1, 0.2, e/4)
			continue
		}
		p, queries := layer+"self_attn.", e
		if r.Hybrid {
			queries = 2 * e
		}
		w.matrix(p+"q_proj", queries, e)
		w.matrix(p+"k_proj", e/2, e)
		w.matrix(p+"v_proj", e/2, e)
		w.matrix(p+"o_proj", e, e)
		w.add(p+"q_norm.weight", gain, 0.2, e/4)
		w.add(p+"k_norm.weight", gain, 0.2, e/4)
	}
	return w
}

type tensorWriter struct {
	random *rand.Rand
	header map[string]any
	data   []byte
}

// matrix adds one of unit gain.
func (w *tensorWriter) matrix(name string, rows, cols int) {
	w.add(name+".weight", 0, 1/math.Sqrt(float64(cols)), rows, cols)
}

// add draws a tensor from the uniform distribution of that mean and deviation.
func (w *tensorWriter) add(name string, mean, deviation float64, shape ...int) {
	count, start := 1, len(w.data)
	for _, n := range shape {
		count *= n
	}
	step := deviation * math.Sqrt(3) / (1 << 15)
	for range count {
		value := mean + float64(step*float64(w.random.IntN(1<<16)-1<<15))
		w.data = binary.LittleEndian.AppendUint32(w.data, math.Float32bits(float32(value)))
	}
	w.header["model."+name] = map[string]any{"dtype": "F32", "shape": shape, "data_offsets": []int{start, len(w.data)}}
}
