package family

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/embedding"
	"github.com/idem-llm/idem/internal/model/nn"
)

// BERT writes no text, and so is not in the list of families. It is read only from a folder.
var BERT = Family{Name: "bert", ModelType: "bert", Architecture: "bert"}

var bertTensors = checkpoint.Modules{
	"token_embd":        {Folder: "embeddings.word_embeddings"},
	"position_embd":     {Folder: "embeddings.position_embeddings"},
	"token_types":       {Folder: "embeddings.token_type_embeddings"},
	"token_embd_norm":   {Folder: "embeddings.LayerNorm"},
	"attn_q":            {Folder: "attention.self.query"},
	"attn_k":            {Folder: "attention.self.key"},
	"attn_v":            {Folder: "attention.self.value"},
	"attn_output":       {Folder: "attention.output.dense"},
	"attn_output_norm":  {Folder: "attention.output.LayerNorm"},
	"ffn_up":            {Folder: "intermediate.dense"},
	"ffn_down":          {Folder: "output.dense"},
	"layer_output_norm": {Folder: "output.LayerNorm"},
	"cls":               {Folder: "pooler.dense"},
	"cls.output":        {Folder: "/classifier"},
}

// bert is a stack of layers that normalise after each residual, over learned positions and token types.
type bert struct {
	*Network
	heads, hidden, types int
	tanh                 bool // GELU's approximation
	scores               bool // it has a classification head
}

func readBERT(t *checkpoint.Table) bert {
	keys, n := t.Folder, &Network{Family: &BERT, Table: t}
	n.Vocab = keys.Key("vocab_size").Count(checkpoint.MaxWidth)
	n.Layers = keys.Key("num_hidden_layers").Count(checkpoint.MaxLayers)
	n.Context = keys.Key("max_position_embeddings").Count(checkpoint.MaxContext)
	n.Width = keys.Key("hidden_size").Count(checkpoint.MaxWidth)
	n.Eps = keys.Key("layer_norm_eps").Or(1e-12).Float(1e-30, 1)
	m := bert{
		Network: n,
		heads:   keys.Key("num_attention_heads").Divisor(n.Width, "columns"),
		hidden:  keys.Key("intermediate_size").Count(checkpoint.MaxWidth),
		types:   keys.Key("type_vocab_size").Or(2).Count(256),
		tanh:    keys.Key("hidden_act").Choice("gelu", "gelu_new", "gelu_pytorch_tanh") != "gelu",
		scores: slices.ContainsFunc(keys.Key("architectures").Entries(), func(s checkpoint.Setting) bool {
			return s.Text() == "BertForSequenceClassification"
		}),
	}
	keys.Key("position_embedding_type").Choice("absolute")
	keys.RefuseFlags("is_decoder", "add_cross_attention")
	if labels := keys.Key("id2label"); m.scores && len(labels.Object()) > 1 {
		labels.Fail("has %d labels, but a reranker has one", len(labels.Object()))
	}

	prefix := ""
	if t.HasStored("bert.embeddings.word_embeddings.weight") {
		prefix = "bert."
	}
	t.Layers = n.Layers
	t.Prefix = func(layer int) string {
		if layer < 0 {
			return prefix
		}
		return fmt.Sprintf("%sencoder.layer.%d.", prefix, layer)
	}
	t.Tensors(bertTensors)
	t.Ignore(func(stored string) bool { // a cached range, the heads of pretraining, and a pooler that only a classifier reads
		return stored == prefix+"embeddings.position_ids" || strings.HasPrefix(stored, "cls.") || strings.HasPrefix(stored, prefix+"pooler.")
	})
	return m
}

// plan also gives the pipeline the tensors that are used on the host.
func (m bert) plan(w nn.Weights, p *embedding.Pipeline) (*backend.Plan, error) {
	e := nn.NewEncoder(w, m.heads, m.Width/m.heads, m.Eps)
	p.Entry = "encode"
	e.Entry(p.Entry, func(b nn.Builder) []backend.Value {
		p.Positions, p.Types = b.Floats("position_embd.weight", m.Context, m.Width), b.Floats("token_types.weight", m.types, m.Width)
		if m.scores {
			p.Head = &embedding.Head{
				Dense: b.Floats("cls.weight", m.Width, m.Width), DenseBias: b.Floats("cls.bias", m.Width),
				Out: b.Floats("cls.output.weight", 1, m.Width), OutBias: b.Floats("cls.output.bias", 1),
			}
		}
		x := b.Emit(backend.Embed{Out: b.NewValue(m.Width), Table: b.Matrix("token_embd", m.Vocab, m.Width)})
		x = b.LayerNorm("token_embd_norm", m.Width, b.Add(x, b.Input(m.Width)))
		for i := range m.Layers {
			x = m.layer(e, b.Layer(i), x)
		}
		return []backend.Value{x}
	})
	return e.Plan()
}

func (m bert) layer(e *nn.Encoder, b nn.Builder, x backend.Value) backend.Value {
	project := func(name string, x backend.Value) backend.Value { return b.Affine(name, m.Width, true, x) }
	seen := e.Attend(b, project("attn_q", x), project("attn_k", x), project("attn_v", x))
	x = b.LayerNorm("attn_output_norm", m.Width, b.Add(x, project("attn_output", seen)))
	hidden := b.GELU(m.tanh, b.Affine("ffn_up", m.hidden, true, x))
	return b.LayerNorm("layer_output_norm", m.Width, b.Add(x, project("ffn_down", hidden)))
}
