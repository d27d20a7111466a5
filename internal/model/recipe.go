package model

import (
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/base/quant"
)

// recipe chooses the type of each float matrix. The zero value leaves them as stored.
type recipe struct {
	name     string
	base     quant.Type
	mixed    bool   // the matrices that suffer most from rounding are Q6_K
	fileType uint32 // GGUF's general.file_type
}

var recipes = []recipe{
	{"f32", quant.F32, false, 0},
	{"f16", quant.F16, false, 1},
	{"bf16", quant.BF16, false, 32},
	{"q8_0", quant.Q8_0, false, 7},
	{"q6_k", quant.Q6_K, false, 18},
	{"q5_k_m", quant.Q5_K, true, 17},
	{"q5_k", quant.Q5_K, false, 16},
	{"q5_1", quant.Q5_1, false, 9},
	{"q5_0", quant.Q5_0, false, 8},
	{"q4_k_m", quant.Q4_K, true, 15},
	{"q4_k", quant.Q4_K, false, 14},
	{"q4_1", quant.Q4_1, false, 3},
	{"q4_0", quant.Q4_0, false, 2},
}

// narrowBlocks stand in for the types whose blocks of 256 do not divide a row. Each is no less precise.
var narrowBlocks = map[quant.Type]quant.Type{quant.Q4_K: quant.Q5_0, quant.Q5_K: quant.Q5_1, quant.Q6_K: quant.Q8_0}

// Quantizations lists the names that Options.Quantize takes.
func Quantizations() []string {
	names := make([]string, len(recipes))
	for i, r := range recipes {
		names[i] = r.name
	}
	return names
}

func parseRecipe(name string) (recipe, error) {
	if name == "" {
		return recipe{}, nil
	}
	for _, r := range recipes {
		if strings.EqualFold(name, r.name) {
			return r, nil
		}
	}
	return recipe{}, fmt.Errorf("cannot quantise to %q (supported: %s)", name, strings.Join(Quantizations(), ", "))
}

// typeOf returns the type for the matrix of that name in a model configured by c.
func (r recipe) typeOf(c *config, name string, stored quant.Type, cols int) quant.Type {
	if r.name == "" || !stored.IsFloat() || chooses(name) {
		return stored
	}
	t := r.base
	if r.mixed && sensitive(c, name) {
		t = quant.Q6_K
	}
	if narrow, ok := narrowBlocks[t]; ok && cols%t.BlockSize() != 0 {
		t = narrow
	}
	if cols%t.BlockSize() != 0 {
		return stored
	}
	return t
}

// chooses picks the small matrices that decide which experts run and which positions are seen.
func chooses(name string) bool {
	module := moduleOf(name)
	return strings.HasPrefix(module, "ffn_gate_inp") || strings.HasPrefix(module, "indexer.")
}

// sensitive picks the head, and the value and down projections of the outer layers and of every third
// one between, much as llama.cpp's _M mixes do.
func sensitive(c *config, name string) bool {
	layer, _, ok := cutLayer(name)
	if !ok {
		return name == outputHead || name == embeddingTable && c.decoder.Tied
	}
	n, module := c.decoder.Layers, moduleOf(name)
	return (module == "attn_v" || module == "attn_qkv" || strings.HasPrefix(module, "ffn_down")) &&
		(layer < n/8 || layer >= 7*n/8 || (layer-n/8)%3 == 2)
}
