package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// The last tokens of the vocabulary.
var controls = []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"}

const chatML = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

func (s shape) endOfText() int { return s.vocabulary - len(controls) }

// addTokenizer fills the vocabulary with numbered words, so that whatever the model draws has text.
func (f *file) addTokenizer(path string) error {
	from, err := gguf.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	tokens, tokensErr := from.Strings("tokenizer.ggml.tokens")
	merges, mergesErr := from.Strings("tokenizer.ggml.merges")
	if err := errors.Join(tokensErr, mergesErr); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	tokens = slices.DeleteFunc(tokens, func(token string) bool { return slices.Contains(controls, token) })
	if len(tokens) > f.endOfText() {
		return fmt.Errorf("%s has %d tokens, but the model has room for %d", path, len(tokens), f.endOfText())
	}
	for len(tokens) < f.endOfText() {
		tokens = append(tokens, fmt.Sprintf("Ġword%d", len(tokens)))
	}
	types := slices.Concat(
		slices.Repeat([]int32{tokenizer.TypeNormal}, len(tokens)), slices.Repeat([]int32{tokenizer.TypeControl}, len(controls)))
	pre := "dbrx"
	if f.hybrid() {
		pre = "qwen35"
	}
	set := func(key string, value any) { f.metadata.Set("tokenizer.ggml."+key, value) }
	set("model", tokenizer.ByteLevel)
	set("pre", pre)
	set("tokens", append(tokens, controls...))
	set("token_type", types)
	set("merges", merges)
	set("bos_token_id", uint32(f.endOfText()))
	set("eos_token_id", uint32(f.vocabulary-1))
	set("add_bos_token", false)
	f.metadata.Set("tokenizer.chat_template", chatML)
	return nil
}
