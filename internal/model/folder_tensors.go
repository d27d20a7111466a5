package model

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/fmath"
	"github.com/idem-llm/idem/internal/files/safetensors"
)

// folderModules are transformers' names for the modules that package nn names.
var folderModules = map[string]string{
	"token_embd":         "embed_tokens",
	"output_norm":        "norm",
	"attn_norm":          "input_layernorm",
	"ffn_norm":           "post_attention_layernorm",
	"attn_q":             "self_attn.q_proj",
	"attn_k":             "self_attn.k_proj",
	"attn_v":             "self_attn.v_proj",
	"attn_output":        "self_attn.o_proj",
	"attn_q_norm":        "self_attn.q_norm",
	"attn_k_norm":        "self_attn.k_norm",
	"ffn_gate":           "mlp.gate_proj",
	"ffn_up":             "mlp.up_proj",
	"ffn_down":           "mlp.down_proj",
	"attn_qkv":           "linear_attn.in_proj_qkv",
	"attn_gate":          "linear_attn.in_proj_z",
	"ssm_alpha":          "linear_attn.in_proj_a",
	"ssm_beta":           "linear_attn.in_proj_b",
	"ssm_conv1d":         "linear_attn.conv1d",
	"ssm_norm":           "linear_attn.norm",
	"ssm_out":            "linear_attn.out_proj",
	"ffn_gate_inp":       "mlp.gate",
	"ffn_gate_inp_shexp": "mlp.shared_expert_gate",
	"ffn_gate_shexp":     "mlp.shared_expert.gate_proj",
	"ffn_up_shexp":       "mlp.shared_expert.up_proj",
	"ffn_down_shexp":     "mlp.shared_expert.down_proj",
	// These are whole tensors.
	"ffn_gate_exps.weight":    "mlp.experts.gate_proj",
	"ffn_up_exps.weight":      "mlp.experts.up_proj",
	"ffn_gate_up_exps.weight": "mlp.experts.gate_up_proj",
	"ffn_down_exps.weight":    "mlp.experts.down_proj",
	"ssm_a":                   "linear_attn.A_log",
	"ssm_dt.bias":             "linear_attn.dt_bias",
}

// folderMTP are the tensors of the multi-token head that lie outside its layer.
var folderMTP = map[string]string{
	mtpProjection:                   "mtp.fc.weight",
	"nextn.enorm.weight":            "mtp.pre_fc_norm_embedding.weight",
	"nextn.hnorm.weight":            "mtp.pre_fc_norm_hidden.weight",
	"nextn.shared_head_norm.weight": "mtp.norm.weight",
	"nextn.hc_head_norm.weight":     "mtp.hyper_connection_mixer.hc_norm.weight",
	"nextn.hc_head_down.weight":     "mtp.hyper_connection_mixer.input_mix_weight_down.weight",
	"nextn.hc_head_up.weight":       "mtp.hyper_connection_mixer.input_mix_weight_up.weight",
}

const folderHead = "lm_head.weight"

// folderFormat implements format for safetensors as transformers writes them.
type folderFormat struct {
	config   *config
	file     *safetensors.File
	prefix   string
	tile     tile     // of FP8's block scales
	settings []string // the tensors that were read with the configuration
}

func newFolderFormat(c *config, file *safetensors.File, t tile) (f folderFormat, err error) {
	const multimodal = "model.language_model."
	f = folderFormat{config: c, file: file, prefix: "model.", tile: t}
	if slices.ContainsFunc(file.Names(), func(name string) bool { return strings.HasPrefix(name, multimodal) }) {
		f.prefix = multimodal
	}
	if s := c.streams; s != nil && s.NGrams != nil {
		err = f.readHashes(s.NGrams)
	}
	return f, cmp.Or(err, f.checkTiedHead())
}

// checkTiedHead refuses a head that was trained apart, though the configuration ties it. Training moves
// every row, so the first few tell.
func (f folderFormat) checkTiedHead() error {
	const sample = 1 << 16
	head, headErr := f.file.Array(folderHead)
	table, tableErr := f.file.Array(f.storedName(embeddingTable))
	if !f.config.decoder.Tied || headErr != nil || tableErr != nil {
		return nil
	}
	if n := min(len(head.Data), sample); len(head.Data) != len(table.Data) || !bytes.Equal(head.Data[:n], table.Data[:n]) {
		return fmt.Errorf("tensor %s is no copy of the embedding, though tie_word_embeddings is true; set that to false to use it", folderHead)
	}
	return nil
}

func (folderFormat) name() string { return "safetensors" }

func (f folderFormat) storedName(name string) string {
	if name == outputHead {
		return folderHead
	}
	layer, rest, inLayer := cutLayer(name)
	if rest == mtpProjection && f.config.streams != nil {
		return mtpHiddenHalf
	}
	if stored, ok := folderMTP[rest]; ok {
		return stored
	}
	own, module := f.config.family.folder.modules, moduleOf(name)
	stored := cmp.Or(own[rest], folderModules[rest])
	if stored == "" {
		stored = cmp.Or(own[module], folderModules[module], module) + rest[len(module):]
	}
	if module == ngramTable {
		layer, inLayer = f.config.streams.NGrams.Layer, true
	}
	if inLayer && layer == f.config.decoder.Layers {
		return "mtp.layers.0." + stored
	}
	if inLayer {
		return fmt.Sprintf("%slayers.%d.%s", f.prefix, layer, stored)
	}
	return f.prefix + stored
}

func (f folderFormat) partName(name string, i int) string {
	whole := f.storedName(name)
	if layer, module, ok := strings.Cut(whole, ".experts."); ok {
		return fmt.Sprintf("%s.experts.%d.%s.weight", layer, i, module)
	}
	return fmt.Sprintf("%s.shard_%d.weight", strings.TrimSuffix(whole, ".weight"), i)
}

func (folderFormat) rowIndex(string, int) []int32 { return nil }

func (f folderFormat) settle(name string, values []float32) {
	switch _, rest, _ := cutLayer(name); {
	case rest == "ssm_a":
		for i, v := range values {
			values[i] = -float32(fmath.Exp(float64(v)))
		}
	case f.config.family.folder.gainsLessOne && strings.Contains(rest, "norm") && rest != "ssm_norm.weight":
		for i := range values {
			values[i]++
		}
	}
}

func (folderFormat) inMTP(name string) bool { return strings.HasPrefix(name, "mtp.") }

// ignores skips the vision tower, the multi-token head, cached frequencies and the copy of a tied head.
func (f folderFormat) ignores(name string) bool {
	return strings.HasPrefix(name, "model.visual.") || f.inMTP(name) || slices.Contains(f.settings, name) ||
		strings.HasSuffix(name, ".rotary_emb.inv_freq") || name == folderHead && f.config.decoder.Tied
}
