package packtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/idem-llm/idem/internal/base/quant"
)

// The names of a pack's files.
const (
	Name18    = "dd_metastate_Llm_Token_Token_modellayers.0input_layernormMLADFRMSNORM.fconst"
	Name19    = "dd_metastate_Llm_Token_aie2_token_modellayers.0input_layernormMLADFRMSNORM.fconst"
	GraphName = "model.onnx"
	DataName  = "model.onnx.data"
	MetaName  = "cache/token_meta.json"
)

// Format says how to write a model. The zero value is 1.8, in groups of 128, with the head in the tail.
type Format struct {
	V19              bool
	Group, HeadGroup int // the head's is the layers' unless it is set
	GainsAfterMarker int // from 0 to 2
	GraphHead        bool
	NoTailHead       bool
}

// Section is a piece of the Token file, named like "0.q" or "head".
type Section struct {
	Name string
	Data []byte
}

// Pack is a pack before it is saved, for a test to damage.
type Pack struct {
	TokenName      string
	Sections       []Section
	Initializers   []Initializer // the embedding, then the head's inputs
	HeadAttributes map[string]int
	Config, Genai  map[string]any
	Declared       []Product
	Files          map[string][]byte // replace the others, or remove them if nil

	// Matrices and Floats are what the pack means, by transformers' names.
	Matrices map[string][]Row
	Floats   map[string]Tensor
}

// Product is a declared op.
type Product struct {
	Name              string
	N, K, Group, Bits int
}

// New quantises a model and lays it out.
func New(t testing.TB, m Model, f Format) *Pack {
	p := &Pack{TokenName: Name18, Config: maps.Clone(m.Config), Files: map[string][]byte{}, Matrices: map[string][]Row{}, Floats: map[string]Tensor{}}
	f.Group = cmp.Or(f.Group, 128)
	if f.V19 {
		p.TokenName = Name19
	}
	w := writer{p, m, f}
	for layer := range w.count("num_hidden_layers") {
		w.block(layer)
	}
	w.tail()
	p.Genai = map[string]any{"model": map[string]any{
		"type": m.Config["model_type"], "vocab_size": m.Config["vocab_size"], "context_length": m.Config["max_position_embeddings"],
		"decoder": map[string]any{
			"filename": GraphName, "hidden_size": m.Config["hidden_size"], "num_hidden_layers": m.Config["num_hidden_layers"],
			"num_attention_heads": m.Config["num_attention_heads"], "num_key_value_heads": m.Config["num_key_value_heads"], "head_size": m.Config["head_dim"],
		},
	}}
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"} {
		data, err := os.ReadFile(filepath.Join(m.Tokenizer, name))
		p.Files[name] = data
		if !os.IsNotExist(err) {
			check(t, err)
		}
	}
	return p
}

type writer struct {
	*Pack
	model  Model
	format Format
}

func (w writer) count(key string) int {
	n, _ := strconv.Atoi(fmt.Sprint(w.Config[key])) // an int, or a float64 from JSON
	return n
}

func (w writer) add(name string, data []byte) { w.Sections = append(w.Sections, Section{name, data}) }

// keep records a float tensor as the pack rounds it, and returns its bytes.
func (w writer) keep(name string, kind quant.Type) []byte {
	t := w.model.Tensors[name]
	data, values := t.encode(kind), make([]float32, len(t)*len(t[0]))
	quant.Decode(kind, values, data)
	w.Floats[name] = slices.Collect(slices.Chunk(values, len(t[0])))
	return data
}

func (w writer) norm(name string) []byte {
	return append(padTo(appendBF16(nil, float32(w.Config["rms_norm_eps"].(float64))), 64), w.keep(name+".weight", quant.BF16)...)
}

func (w writer) matrix(name string, t Tensor, group int) []Row {
	if w.model.Tensors[name+".bias"] != nil {
		w.keep(name+".bias", quant.BF16)
	}
	w.Matrices[name+".weight"] = t.quantise(group, w.Floats[name+".bias"])
	return w.Matrices[name+".weight"]
}

func (w writer) block(layer int) {
	prefix, section := fmt.Sprintf("model.layers.%d.", layer), fmt.Sprint(layer, ".")
	matrix := func(name string) []Row {
		return w.matrix(prefix+name+"_proj", w.model.Tensors[prefix+name+"_proj.weight"], w.format.Group)
	}
	product := func(module, name string) {
		rows := matrix(module + name)
		w.add(section+name, Tiles(rows))
		w.declare(fmt.Sprintf("/model/layers.%d/attn/%s_proj/MatMulNBits", layer, name), rows)
	}
	w.add(section+"input norm", w.norm(prefix+"input_layernorm"))
	for _, name := range map[bool][]string{false: {"k", "q", "v"}, true: {"q", "k", "v"}}[w.format.V19] {
		product("self_attn.", name)
	}
	if w.model.Tensors[prefix+"self_attn.k_norm.weight"] != nil {
		w.add(section+"k norm", w.norm(prefix+"self_attn.k_norm"))
		w.add(section+"q norm", w.norm(prefix+"self_attn.q_norm"))
	}
	if w.format.V19 {
		marker := Section{section + "marker", bytes.Repeat([]byte{0, 0, 0x7f, 0xff}, w.count("num_attention_heads"))}
		w.Sections = slices.Insert(w.Sections, len(w.Sections)-w.format.GainsAfterMarker, marker)
	}
	product("self_attn.", "o")
	w.add(section+"post norm", w.norm(prefix+"post_attention_layernorm"))
	w.add(section+"gate/up", Units(matrix("mlp.gate"), matrix("mlp.up")))
	w.add(section+"spacer", padTo([]byte{1}, 64))
	product("mlp.", "down")
}

func (w writer) declare(name string, rows []Row) {
	size := len(rows[0].Groups[0].Codes)
	w.Declared = append(w.Declared, Product{name, len(rows), size * len(rows[0].Groups), size, 4})
}

func (w writer) tail() {
	const embedding = "model.embed_tokens.weight"
	w.add("final norm", w.norm("model.norm"))
	head := w.model.Tensors["lm_head.weight"]
	if head == nil {
		head = w.model.Tensors[embedding]
	}
	w.Initializers = []Initializer{{Name: embedding, Type: 10, Dims: []int{len(head), len(head[0])}, Data: w.keep(embedding, quant.F16), Location: DataName}}
	rows := w.matrix("lm_head", head, cmp.Or(w.format.HeadGroup, w.format.Group))
	if w.format.GraphHead {
		w.addGraphHead(rows)
	}
	if !w.format.NoTailHead {
		w.add("head", Tiles(rows))
		w.add("padding", make([]byte, 1000))
		w.declare("/lm_head/MatMul_Q4", rows)
	}
}

// Section returns the piece of that name.
func (p *Pack) Section(name string) *Section {
	return &p.Sections[slices.IndexFunc(p.Sections, func(s Section) bool { return s.Name == name })]
}

// Save writes the pack into a folder, which it returns.
func (p *Pack) Save(t testing.TB, dir string) string {
	t.Helper()
	marshal := func(value any) []byte {
		data, err := json.Marshal(value)
		check(t, err)
		return data
	}
	files := map[string][]byte{"config.json": marshal(p.Config), "genai_config.json": marshal(p.Genai)}
	files[GraphName], files[DataName] = p.graph()
	for _, s := range p.Sections {
		files[p.TokenName] = append(files[p.TokenName], s.Data...)
	}
	var ops []any
	for _, d := range p.Declared {
		value := func(v any) any { return map[string]any{"type": "int", "value": []any{v}} }
		ops = append(ops, map[string]any{"name": "norm", "type": "MLADFRMSNORM"}, map[string]any{"name": d.Name, "type": "MladfMatMul", "attrs": map[string]any{
			"N": value(strconv.Itoa(d.N)), "K": value(d.K), "block_size": value(strconv.Itoa(d.Group)), "bits": value(d.Bits),
		}})
	}
	if ops != nil {
		files[MetaName] = marshal(map[string]any{"op_list": ops})
	}
	maps.Copy(files, p.Files)
	for name, data := range files {
		if path := filepath.Join(dir, name); data != nil {
			check(t, os.MkdirAll(filepath.Dir(path), 0o700))
			check(t, os.WriteFile(path, data, 0o600))
		}
	}
	return dir
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
