package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// export copies a GGUF's keys and tensors, those that no plan reads included, and joins a split set.
func (f ggufFormat) export(_ *Model, planned []tensor) (*gguf.Metadata, []tensor, error) {
	metadata := new(gguf.Metadata)
	for _, key := range f.file.Keys() {
		if !strings.HasPrefix(key, "split.") {
			metadata.Set(key, f.file.Value(key))
		}
	}
	var names []string
	types := map[string]quant.Type{}
	for _, t := range planned {
		if _, seen := types[t.whole]; t.whole != "" && !seen {
			names, types[t.whole] = append(names, t.whole), t.parts[0].Type
		}
	}
	names = append(names, slices.DeleteFunc(f.file.Names(), func(name string) bool { _, seen := types[name]; return seen })...)
	var tensors []tensor
	for _, name := range names {
		t, err := f.file.Tensor(name)
		if err != nil {
			return nil, nil, err
		}
		cols := 1
		if len(t.Shape) > 0 {
			cols = t.Shape[len(t.Shape)-1]
		}
		m := mappedMatrix(t, cols)
		if computed, ok := types[name]; ok {
			m.Type = computed
		}
		tensors = append(tensors, tensor{name: name, shape: t.Shape, parts: []*backend.Matrix{&m}})
	}
	return metadata, tensors, nil
}

// export writes a folder's text model in GGUF's conventions.
func (f folderFormat) export(m *Model, planned []tensor) (*gguf.Metadata, []tensor, error) {
	c, metadata := f.config, new(gguf.Metadata)
	if err := c.export(metadata, m.HasMTP()); err != nil {
		return nil, nil, err
	}
	tensors := m.exportSettings(metadata)
	for _, t := range planned {
		converted, err := c.exportTensor(t)
		if err != nil {
			return nil, nil, err
		}
		tensors = append(tensors, converted...)
	}
	return metadata, tensors, nil
}

// exportSettings writes what is no part of the architecture, and returns the tensors that hold settings.
func (m *Model) exportSettings(metadata *gguf.Metadata) (tensors []tensor) {
	m.exportTokenizer(metadata)
	s, keys := m.Sampling, keyWriter{metadata, "general.sampling."}
	keys.set(ggufSampling.temperature, float32(s.Temperature))
	keys.set(ggufSampling.topK, int32(s.TopK))
	keys.set(ggufSampling.topP, float32(s.TopP))
	keys.set(ggufSampling.minP, float32(s.MinP))
	keys.set(ggufSampling.repetitionPenalty, float32(s.RepetitionPenalty))
	if divisors := m.loader.config.attention.Rope.Divisors; divisors != nil {
		tensors = append(tensors, floatTensor(ggufDivisors, []int{len(divisors)}, divisors))
	}
	return tensors
}

// keyWriter sets keys under a prefix. An int and a list of int64 are written unsigned, as llama.cpp expects.
type keyWriter struct {
	metadata *gguf.Metadata
	prefix   string
}

func (w keyWriter) set(key string, value any) {
	if n, ok := value.(int); ok {
		value = uint32(n)
	}
	if signed, ok := value.([]int64); ok {
		unsigned := make([]uint64, len(signed))
		for i, n := range signed {
			unsigned[i] = uint64(n)
		}
		value = unsigned
	}
	w.metadata.Set(w.prefix+key, value)
}

func (c *config) export(metadata *gguf.Metadata, hasMTP bool) error {
	metadata.Set(ggufArchitecture, c.family.gguf.architecture)
	w, a := keyWriter{metadata, c.family.gguf.architecture + "."}, c.attention
	blocks := c.decoder.Layers
	if hasMTP {
		blocks++
		w.set("nextn_predict_layers", 1)
	}
	w.set("block_count", blocks)
	w.set("context_length", c.context)
	w.set("embedding_length", c.decoder.Width)
	if c.mlp.Hidden > 0 {
		w.set("feed_forward_length", c.mlp.Hidden)
	}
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
	for _, e := range c.family.extras {
		if err := e.write(c, w, blocks); err != nil {
			return err
		}
	}
	if !c.family.hybrid {
		return nil
	}
	interval := slices.Index(c.full, true) + 1
	if interval == 0 || !slices.Equal(c.full, fullEvery(interval, len(c.full))) {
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
		if s.PrependScheme != "" {
			w.set("prepend_scheme", s.PrependScheme)
		}
	} else {
		w.set("pre", s.Pre)
	}
	if len(s.StripAfter) > 0 {
		w.set(ggufStripList, s.StripAfter)
	}
	if s.NFC != nil {
		w.set(ggufNFC, *s.NFC)
	}
	if s.IgnoreMerges != nil {
		w.set(ggufIgnoreMerges, *s.IgnoreMerges)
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
