package checkpoint

import (
	"fmt"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

// Recipe chooses the type of each float matrix. The zero value leaves them as stored.
type Recipe struct {
	Name     string
	base     quant.Type
	mixed    bool   // the matrices that suffer most from rounding are Q6_K
	FileType uint32 // GGUF's general.file_type
}

var recipes = []Recipe{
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

// Quantizations lists the names of the recipes.
func Quantizations() []string {
	names := make([]string, len(recipes))
	for i, r := range recipes {
		names[i] = r.Name
	}
	return names
}

// ParseRecipe takes one of Quantizations, or nothing.
func ParseRecipe(name string) (Recipe, error) {
	if name == "" {
		return Recipe{}, nil
	}
	for _, r := range recipes {
		if strings.EqualFold(name, r.Name) {
			return r, nil
		}
	}
	return Recipe{}, fmt.Errorf("cannot quantise to %q (supported: %s)", name, strings.Join(Quantizations(), ", "))
}

// ForTower returns q8_0 in place of any other quantisation. A tower's passes are bound by arithmetic and not by
// memory, so fewer bits would only cost accuracy.
func (r Recipe) ForTower() Recipe {
	if r.Name != "" && !r.base.IsFloat() {
		r, _ = ParseRecipe("q8_0") // which is one
	}
	return r
}

// FileType returns GGUF's general.file_type for the first recipe whose base is t.
func FileType(t quant.Type) (fileType uint32, ok bool) {
	for _, r := range recipes {
		if r.base == t {
			return r.FileType, true
		}
	}
	return 0, false
}

// typeOf returns the type to compute a tensor's matrix in.
func (l *Loader) typeOf(t Tensor, m *backend.Matrix) quant.Type {
	r := l.Recipe
	if r.Name == "" || !m.Stored.IsFloat() || l.Module(t.Name).Exact {
		return m.Stored
	}
	chosen := r.base
	if r.mixed && (l.sensitive(t.Name) || l.sensitive(t.Whole)) { // a GGUF gives joined matrices one type
		chosen = quant.Q6_K
	}
	if narrow, ok := narrowBlocks[chosen]; ok && m.Cols%chosen.BlockSize() != 0 {
		chosen = narrow
	}
	if m.Cols%chosen.BlockSize() != 0 {
		return m.Stored
	}
	return chosen
}

// sensitive picks the head, and the value and down projections of the outer layers and of every third
// one between, much as llama.cpp's _M mixes do.
func (l *Loader) sensitive(name string) bool {
	layer, _ := CutLayer(name)
	if layer < 0 {
		return name == OutputHead || name == EmbeddingTable && l.Tied
	}
	n, module := l.Layers, moduleOf(name)
	return (module == "attn_v" || module == "attn_qkv" || strings.HasPrefix(module, "ffn_down")) &&
		(layer < n/8 || layer >= 7*n/8 || (layer-n/8)%3 == 2)
}
