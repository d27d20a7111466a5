package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/nn"
	"github.com/idem-llm/idem/internal/tokenizer"
	"github.com/idem-llm/idem/internal/weights"
	"github.com/idem-llm/idem/internal/weights/gguf"
)

// export copies a GGUF's keys and tensors, those that no plan reads included, and joins a split set.
func (f ggufFormat) export(_ *Model, planned []tensor) (*gguf.Metadata, []tensor, error) {
	metadata := new(gguf.Metadata)
	for _, key := range f.file.Keys() {
		if !strings.HasPrefix(key, "split.") {
			metadata.Set(key, f.file.Value(key))
		}
	}
	var tensors []tensor
	read := map[string]bool{}
	for _, t := range planned {
		if t.Name = f.storedName(t.Name); t.Release != nil { // a mapped matrix
			t.RowIndex, read[t.Name] = nil, true
			tensors = append(tensors, t)
		}
	}
	for _, name := range f.file.Names() {
		if read[name] {
			continue
		}
		t, err := f.file.Tensor(name)
		if err != nil {
			return nil, nil, err
		}
		cols := t.Shape[len(t.Shape)-1]
		tensors = append(tensors, tensor{shape: t.Shape, Matrix: backend.Matrix{
			Name: name, Rows: len(t.Data) / t.Type.RowBytes(cols), Cols: cols,
			Stored: t.Type, Type: t.Type, Data: t.Data, Release: weights.Release,
		}})
	}
	return metadata, tensors, nil
}

// export writes a folder's text model in GGUF's conventions.
func (f folderFormat) export(m *Model, planned []tensor) (*gguf.Metadata, []tensor, error) {
	c, metadata := f.config, new(gguf.Metadata)
	if err := c.export(metadata, m.HasMTP()); err != nil {
		return nil, nil, err
	}
	m.exportTokenizer(metadata)
	s, keys := m.Sampling, keyWriter{metadata, "general.sampling."}
	keys.set(ggufSampling.temperature, float32(s.Temperature))
	keys.set(ggufSampling.topK, int32(s.TopK))
	keys.set(ggufSampling.topP, float32(s.TopP))
	keys.set(ggufSampling.minP, float32(s.MinP))
	keys.set(ggufSampling.repetitionPenalty, float32(s.RepetitionPenalty))

	var tensors []tensor
	if divisors := c.attention.Rope.Divisors; divisors != nil {
		tensors = append(tensors, floatTensor(ggufDivisors, []int{len(divisors)}, divisors))
	}
	target := ggufFormat{config: c}
	for _, t := range planned {
		t.RowIndex = inverse(target.rowIndex(t.Name, t.Rows))
		if c.family.hybrid {
			t.tileValueHeads(c.delta)
		}
		t.Name = target.storedName(t.Name)
		tensors = append(tensors, t)
	}
	return metadata, tensors, nil
}

func inverse(permutation []int32) []int32 {
	undo := slices.Clone(permutation)
	for i, to := range permutation {
		undo[to] = int32(i)
	}
	return undo
}

// tileValueHeads reorders a tensor's value heads so that head i belongs to key head i mod KeyHeads.
func (t *tensor) tileValueHeads(d nn.GatedDelta) {
	// The heads are the last of n rows or columns, size of them each.
	index := func(n, size int) []int32 {
		index, start := make([]int32, n), n-d.ValueHeads*size
		for i := range index {
			index[i] = int32(i)
			if head := (i - start) / size; i >= start {
				from := head%d.KeyHeads*(d.ValueHeads/d.KeyHeads) + head/d.KeyHeads
				index[i] += int32((from - head) * size)
			}
		}
		return index
	}
	switch _, rest, _ := cutLayer(t.Name); rest {
	case "attn_qkv.weight", "attn_gate.weight", "ssm_conv1d.weight":
		t.RowIndex = index(t.Rows, d.ValueDim)
	case "ssm_alpha.weight", "ssm_beta.weight", "ssm_a", "ssm_dt.bias":
		t.RowIndex = index(t.Rows, 1)
	case "ssm_out.weight":
		t.columns = index(t.Cols, d.ValueDim)
	}
}

// keyWriter sets keys under a prefix. An int is written as the uint32 that llama.cpp expects.
type keyWriter struct {
	metadata *gguf.Metadata
	prefix   string
}

func (w keyWriter) set(key string, value any) {
	if n, ok := value.(int); ok {
		value = uint32(n)
	}
	w.metadata.Set(w.prefix+key, value)
}

func (c *config) export(metadata *gguf.Metadata, hasMTP bool) error {
	metadata.Set("general.architecture", c.family.gguf.architecture)
	w, a := keyWriter{metadata, c.family.gguf.architecture + "."}, c.attention
	w.set("block_count", c.decoder.Layers)
	if hasMTP {
		w.set("block_count", c.decoder.Layers+1)
		w.set("nextn_predict_layers", 1)
	}
	w.set("context_length", c.context)
	w.set("embedding_length", c.decoder.Width)
	w.set("feed_forward_length", c.mlp.Hidden)
	w.set("attention.head_count", a.Heads)
	w.set("attention.head_count_kv", a.KVHeads)
	w.set("attention.key_length", a.HeadDim)
	w.set("attention.value_length", a.HeadDim)
	w.set("attention.layer_norm_rms_epsilon", c.decoder.Eps)
	w.set("rope.freq_base", a.Rope.Theta)
	w.set("rope.dimension_count", a.Rope.Dim)
	if a.Rope.Divisors != nil && c.family != &llama {
		return fmt.Errorf("a GGUF of a %s model cannot hold llama3 rope scaling", c.family.name)
	}
	if y := a.Rope.Yarn; y != nil {
		if y.BetaFast != yarnBetaFast || y.BetaSlow != yarnBetaSlow {
			return errors.New("a GGUF cannot hold this model's beta_fast and beta_slow so that llama.cpp obeys them")
		}
		w.set("rope.scaling.type", "yarn")
		w.set("rope.scaling.factor", y.Factor)
		w.set("rope.scaling.original_context_length", y.OriginalContext)
		w.set("rope.scaling.attn_factor", y.Gain)
	}
	if !c.family.hybrid {
		return nil
	}
	interval := slices.Index(c.attends, true) + 1
	if interval == 0 || !slices.Equal(c.attends, attendsEvery(interval, len(c.attends))) {
		return errors.New("a GGUF cannot hold layer_types that have attention at no fixed interval")
	}
	w.set("full_attention_interval", interval)
	// The pairs take time, height and width positions in turn, which are all the same in text.
	pairs := int32(a.Rope.Dim / 2)
	w.set("rope.dimension_sections", []int32{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0})
	w.set("ssm.conv_kernel", c.delta.Taps)
	w.set("ssm.state_size", c.delta.KeyDim)
	w.set("ssm.group_count", c.delta.KeyHeads)
	w.set("ssm.time_step_rank", c.delta.ValueHeads)
	w.set("ssm.inner_size", c.delta.ValueHeads*c.delta.ValueDim)
	return nil
}

func (m *Model) exportTokenizer(metadata *gguf.Metadata) {
	w, s := keyWriter{metadata, "tokenizer.ggml."}, m.loader.spec
	// GGUF has a token for every row of the embedding table.
	tokens, types := make([]string, m.Vocab), slices.Repeat([]int32{tokenizer.TypeNormal}, m.Vocab)
	copy(tokens, s.Tokens)
	copy(types, s.Types)
	for id, token := range tokens {
		if token == "" {
			tokens[id], types[id] = fmt.Sprintf("[PAD%d]", id), tokenizer.TypeUnused
		}
	}
	w.set("model", s.Model)
	w.set("tokens", tokens)
	w.set("token_type", types)
	w.set("merges", s.Merges)
	if s.Model == tokenizer.SentencePiece {
		scores := make([]float32, m.Vocab)
		copy(scores, s.Scores)
		w.set("scores", scores)
		w.set("add_space_prefix", s.AddSpacePrefix)
	} else {
		w.set("pre", s.Pre)
	}
	w.set("add_bos_token", s.AddBOS)
	if s.BOS != tokenizer.None {
		w.set("bos_token_id", int(s.BOS))
	}
	if len(m.StopTokens) > 0 {
		w.set(ggufStopList, m.StopTokens)
	}
	// llama.cpp knows stopTexts too, so its few keys go to the others.
	stops := slices.DeleteFunc(slices.Clone(m.StopTokens), func(id int32) bool {
		return id == s.EOS || slices.Contains(stopTexts, tokens[id])
	})
	for i, id := range append([]int32{s.EOS}, stops...) {
		if i < len(ggufStopKeys) && id != tokenizer.None {
			w.set(ggufStopKeys[i], int(id))
		}
	}
	if m.ChatTemplate != "" {
		metadata.Set("tokenizer.chat_template", m.ChatTemplate)
	}
}
