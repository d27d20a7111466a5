package model

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/idem-llm/idem/internal/files/gguf"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

var ggufSampling = samplingKeys{"temp", "top_k", "top_p", "min_p", "penalty_repeat"}

// ggufStopKeys follow tokenizer.ggml. llama.cpp reads these, and not the list in ggufStopList.
var ggufStopKeys = []string{"eos_token_id", "eot_token_id", "eom_token_id"}

// These follow tokenizer.ggml too, for what llama.cpp has no key for.
const (
	ggufStopList     = "eos_token_ids"
	ggufStripList    = "rstrip_token_ids"
	ggufNFC          = "normalize_nfc"
	ggufIgnoreMerges = "ignore_merges"
)

func openGGUF(path string) (*checkpoint, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	c := &checkpoint{path: path, source: file}
	c.format = ggufFormat{&c.config, file}
	if err := c.readGGUFSettings(file); err != nil {
		_ = file.Close() // the first error is the one to tell
		return nil, err
	}
	return c, nil
}

func ggufFields(path string, file *gguf.File) fields {
	return fields{file: path, err: new(error), find: func(key string) any { return plainValue(file.Value(key)) }}
}

func (c *checkpoint) readGGUFSettings(file *gguf.File) error {
	f := ggufFields(c.path, file)
	if f.find(ggufArchitecture) == dflashFamily.gguf.architecture {
		return withPath(c.path, errDrafter)
	}
	c.config = ggufConfig(f, file.Names())
	if *f.err != nil {
		return *f.err
	}
	c.sampling = ggufSampling.read(f.under("general.sampling"), c.config.family.sampling)
	c.template = f.or("").text("tokenizer.chat_template")
	t := f.under("tokenizer.ggml")
	c.spec = ggufTokenizer(t)
	c.config.decoder.Vocab = len(c.spec.Tokens)
	for _, key := range append(slices.Clone(ggufStopKeys), ggufStopList) {
		c.stops = append(c.stops, t.tokens(key, len(c.spec.Tokens))...)
	}
	if *f.err != nil {
		return *f.err
	}
	if err := c.config.readGGUFDivisors(file); err != nil {
		return fmt.Errorf("%s: %w", c.path, err)
	}
	return nil
}

// plainValue turns a number of any width into a float64.
func plainValue(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return float64(v.Int())
	case v.CanUint():
		return float64(v.Uint())
	case v.Kind() == reflect.Float32:
		// By way of its shortest decimal, so that a temperature of 0.6 is the same as in JSON.
		decimal, _ := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, 32), 64)
		return decimal
	default:
		return value
	}
}

func ggufTokenizer(f fields) tokenizer.Spec {
	s := tokenizer.Spec{
		Model:  f.choice("model", tokenizer.ByteLevel, tokenizer.SentencePiece),
		Pre:    f.or("").text("pre"),
		Tokens: field[[]string](f, "tokens", "a list of texts"),
		Types:  field[[]int32](f.or([]int32(nil)), "token_type", "a list of int32"),
		Merges: field[[]string](f.or([]string(nil)), "merges", "a list of texts"),
		Scores: field[[]float32](f.or([]float32(nil)), "scores", "a list of float32"),
	}
	if len(s.Tokens) == 0 {
		f.fail("tokens", "is empty")
	}
	token := func(key string) int32 {
		return int32(f.or(int(tokenizer.None)).whole(key, int(tokenizer.None), len(s.Tokens)-1))
	}
	s.BOS, s.EOS = token("bos_token_id"), token("eos_token_id")
	pieces := s.Model == tokenizer.SentencePiece
	s.AddBOS = f.or(s.BOS != tokenizer.None && (pieces || s.Pre == "llama-bpe")).flag("add_bos_token")
	s.AddSpacePrefix = f.or(pieces).flag("add_space_prefix")
	s.PrependScheme = f.or("").text("prepend_scheme")
	s.StripAfter = f.tokens(ggufStripList, len(s.Tokens))
	if f.has(ggufNFC) {
		s.NFC = new(f.flag(ggufNFC))
	}
	if f.has(ggufIgnoreMerges) {
		s.IgnoreMerges = new(f.flag(ggufIgnoreMerges))
	}
	return s
}
