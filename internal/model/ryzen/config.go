package ryzen

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/idem-llm/idem/internal/base/textfile"
)

const (
	configName = "config.json"
	genaiName  = "genai_config.json"

	// These keep every offset clear of overflow.
	maxDimension = 1 << 22
	maxLayers    = 1 << 10
)

// architectures gives the family that computes each model type. Without a window or rope scaling of
// their own, Mistral and Phi-3 are Llama.
var architectures = map[string]string{"llama": "llama", "mistral": "llama", "phi3": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}

// object is a JSON object, in which null is as good as absent.
type object map[string]any

func (o object) get(path string) any {
	var value any = map[string]any(o)
	for key := range strings.SplitSeq(path, ".") {
		inner, _ := value.(map[string]any)
		value = inner[key]
	}
	return value
}

// parseObject takes the result of reading a file. One that is absent is an empty object.
func parseObject(text []byte, err error) (o object, _ error) {
	if err == nil && text != nil {
		err = json.Unmarshal(text, &o)
	}
	return o, err
}

// settings are a pack's Hugging Face config, and the runtime's, which stands in for what that lacks.
type settings struct{ config, genai object }

// readSettings takes the config from configPath, unless that is empty.
func readSettings(d folder, configPath string) (s settings, err error) {
	if s.genai, err = parseObject(d.text(genaiName)); err != nil {
		return s, refuse(BadGeometry, genaiName, "a JSON object", fmt.Sprint("that ", err))
	}
	var top object
	if configPath == "" {
		top, err = parseObject(d.text(configName))
	} else {
		top, err = parseObject(textfile.ReadFile(configPath))
	}
	if err != nil {
		return s, refuse(BadGeometry, configName, "a JSON object", fmt.Sprint("that ", err))
	}
	s.config = object{}
	text, _ := top["text_config"].(map[string]any)
	for _, level := range []object{top, text} {
		for key, value := range level {
			if value != nil && key != "text_config" {
				s.config[key] = value
			}
		}
	}
	return s, nil
}

// fallbacks are the runtime's names for the config's keys. It has no FFN width, and no rope base to trust.
var fallbacks = map[string]string{
	"model_type": "model.type", "vocab_size": "model.vocab_size", "max_position_embeddings": "model.context_length",
	"hidden_size": "model.decoder.hidden_size", "num_hidden_layers": "model.decoder.num_hidden_layers",
	"num_attention_heads": "model.decoder.num_attention_heads", "num_key_value_heads": "model.decoder.num_key_value_heads",
	"head_dim": "model.decoder.head_size",
}

func (s settings) find(key string) any {
	for _, value := range []any{s.config[key], s.config.get("rope_parameters." + key), s.genai.get(fallbacks[key])} {
		if value != nil {
			return value
		}
	}
	return nil
}

func (s settings) modelType() string {
	name, _ := s.find("model_type").(string)
	return name
}

func (s settings) graphName() string {
	if name, _ := s.genai.get("model.decoder.filename").(string); name != "" {
		return name
	}
	return "model.onnx"
}

func (s settings) isTied() bool { return s.config["tie_word_embeddings"] == true }

// hasGains says whether queries and keys are normalised for each head.
func (s settings) hasGains() bool { return s.modelType() == "qwen3" || s.config["use_qk_norm"] == true }

// geometry is all that the layout of a Token file depends on.
type geometry struct {
	width, heads, kvHeads, headDim, hidden, layers, vocab int
}

func (g geometry) queries() int { return g.heads * g.headDim }
func (g geometry) keys() int    { return g.kvHeads * g.headDim }

// shape is a geometry, with the numbers beside it that no file could confirm but for the epsilon.
type shape struct {
	geometry
	context int
	epsilon float32
}

// shape defaults nothing, but for a head's size, which the Token file then has to confirm.
func (s settings) shape() (sh shape, err error) {
	number := func(key string, low, high float64, whole bool) float64 {
		value, ok := s.find(key).(float64)
		switch {
		case err != nil:
		case s.find(key) == nil:
			err = refuse(MissingGeometry, configName, key, "none; name the base model's config with --config")
		case !ok || value < low || value > high || whole && value != math.Trunc(value):
			err = refuse(BadGeometry, key, fmt.Sprintf("a number from %.10g to %.10g", low, high), fmt.Sprintf("%.40v", fmt.Sprint(s.find(key))))
		default:
			return value
		}
		return low
	}
	count := func(key string, limit float64) int { return int(number(key, 1, limit, true)) }
	sh.width, sh.hidden = count("hidden_size", maxDimension), count("intermediate_size", maxDimension)
	sh.heads, sh.kvHeads = count("num_attention_heads", 1<<10), count("num_key_value_heads", 1<<10)
	sh.headDim = sh.width / sh.heads
	if s.find("head_dim") != nil || sh.width%sh.heads != 0 {
		sh.headDim = count("head_dim", 1<<12)
	}
	sh.layers, sh.vocab = count("num_hidden_layers", maxLayers), count("vocab_size", maxDimension)
	sh.context, sh.epsilon = count("max_position_embeddings", 1<<26), float32(number("rms_norm_eps", 1e-30, 1, false))
	number("rope_theta", 2, 1e15, false)
	if err != nil {
		return sh, err
	}
	if sh.heads%sh.kvHeads != 0 {
		return sh, refuse(BadGeometry, "num_key_value_heads", fmt.Sprint("a divisor of ", sh.heads), sh.kvHeads)
	}
	for i, size := range []int{sh.width, sh.queries(), sh.keys(), sh.hidden} {
		if size%tileRows != 0 {
			name := [...]string{"hidden_size", "the width of the queries", "the width of the keys", "intermediate_size"}[i]
			return sh, refuse(BadGeometry, name, fmt.Sprint("a multiple of ", tileRows), size)
		}
	}
	return sh, nil
}

// family returns the name of the family that runs the pack's architecture.
func (s settings) family() (string, error) {
	const supported = "llama, mistral, phi3, qwen2 or qwen3"
	family, partial := architectures[s.modelType()], s.find("partial_rotary_factor")
	switch {
	case s.find("model_type") == nil:
		return "", refuse(MissingGeometry, configName, "model_type", "none; name the base model's config with --config")
	case family == "":
		return "", refuse(UnsupportedArchitecture, "model_type", supported, fmt.Sprintf("%.60q", s.modelType()))
	case partial != nil && partial != 1.0:
		return "", refuse(UnsupportedArchitecture, "partial_rotary_factor", 1, partial)
	}
	return family, nil
}

// window returns how far back a Mistral or Phi-3 model attends, or 0 for no bound.
func (s settings) window() int {
	window, _ := s.config["sliding_window"].(float64)
	if architectures[s.modelType()] == s.modelType() || window < 1 || window > 1<<26 {
		return 0
	}
	return int(window)
}

// settled returns the config.json of the model as it is imported, with every fallback filled in.
func (s settings) settled(family string, sh shape) ([]byte, error) {
	c := maps.Clone(s.config)
	maps.Copy(c, object{
		"model_type": family, "hidden_size": sh.width, "intermediate_size": sh.hidden, "num_hidden_layers": sh.layers,
		"num_attention_heads": sh.heads, "num_key_value_heads": sh.kvHeads, "head_dim": sh.headDim,
		"vocab_size": sh.vocab, "max_position_embeddings": sh.context,
	})
	delete(c, "quantization_config") // the Token file speaks for itself
	var stops []any
	for _, value := range []any{c["eos_token_id"], s.genai.get("model.eos_token_id")} {
		if list, ok := value.([]any); ok {
			stops = append(stops, list...)
		} else if value != nil {
			stops = append(stops, value)
		}
	}
	c["eos_token_id"] = stops
	return json.Marshal(c)
}
