// Package model opens a GGUF file or a Hugging Face folder as a plan and the settings around it,
// and converts either to GGUF.
//
// A family is written once, in package nn's terms. What a format calls things and how it stores them
// is settled in that format's files.
package model

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/weights"
	"github.com/idem-llm/idem/internal/text/sample"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// Options say how to open a model.
type Options struct {
	// Quantize is one of Quantizations, and applies to matrices stored as floats. Empty leaves them as they are.
	Quantize string
	// CacheType is one of CacheTypes: how keys and values are stored, a drafter's too. Empty is f16.
	CacheType string
}

// Model is an open model. Its plan's matrices are mapped from its files until Close.
type Model struct {
	Plan    *backend.Plan
	Family  string // such as "llama" or "qwen3.5"
	Format  string // "GGUF" or "safetensors"
	Layers  int
	Context int // the most tokens in a sequence that the model is meant for
	Vocab   int // the width of a row of logits; the tokenizer may have fewer tokens

	Tokenizer        *tokenizer.Tokenizer
	ChatTemplate     string          // Jinja; empty if the model has none
	BOSText, EOSText string          // the template's bos_token and eos_token
	StopTokens       []int32         // sorted
	Sampling         sample.Settings // the model's defaults, else its family's

	loader *loader
	files  []fileState // nil if they may have changed while they were opened
}

// checkpoint is what a format reads from its files.
type checkpoint struct {
	path     string
	format   format
	source   weights.Source
	config   config
	spec     tokenizer.Spec
	template string
	stops    []int32
	sampling sample.Settings
}

// stopTexts end a reply in any model that has them as control tokens. Files often name only one.
var stopTexts = []string{"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"}

// Open reads a model's settings and small tensors, and checks the shapes of its matrices without reading them.
// The path is a Hugging Face folder, a GGUF file, or the first file of a split GGUF.
func Open(path string, opts Options) (*Model, error) {
	recipe, err := parseRecipe(opts.Quantize)
	if err != nil {
		return nil, err
	}
	storage, err := parseCacheType(opts.CacheType)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	c, err := openCheckpoint(path)
	if err != nil {
		return nil, err
	}
	c.config.decoder.Storage = storage
	m, err := c.build(recipe)
	if err != nil {
		_ = c.source.Close() // the first error is the one to tell
		return nil, withPath(path, err)
	}
	m.files = c.settledFiles(began)
	return m, nil
}

// namedError already begins with the path of a file.
type namedError struct{ error }

func withPath(path string, err error) error {
	if errors.As(err, new(namedError)) {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func openCheckpoint(path string) (*checkpoint, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	case info.IsDir():
		return openFolder(path)
	case strings.HasSuffix(path, ".safetensors"):
		return nil, fmt.Errorf("%s: weights alone are no model; name the folder that holds them and config.json", path)
	default:
		return openGGUF(path)
	}
}

func (c *checkpoint) build(r recipe) (*Model, error) {
	l := c.fresh(r)
	plan, err := c.config.plan(l, nil)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(l.checkAllRead(), l.checkRotated(plan)); err != nil {
		return nil, err
	}
	t, err := c.newTokenizer()
	if err != nil {
		return nil, err
	}
	return &Model{
		Plan: plan, Family: c.config.family.name, Format: c.format.name(),
		Layers: c.config.decoder.Layers, Context: c.config.context, Vocab: c.config.decoder.Vocab,
		Tokenizer: t, ChatTemplate: c.template, BOSText: spelling(t, t.BOS()), EOSText: spelling(t, t.EOS()),
		StopTokens: stopTokens(t, c.stops), Sampling: c.sampling,
		loader: l,
	}, nil
}

func (c *checkpoint) newTokenizer() (*tokenizer.Tokenizer, error) {
	if n, vocab := len(c.spec.Tokens), c.config.decoder.Vocab; n > vocab {
		return nil, fmt.Errorf("the tokenizer has %d tokens, but the model's vocabulary only %d", n, vocab)
	}
	t, err := tokenizer.New(c.spec)
	if _, inFolder := c.format.(folderFormat); inFolder && err != nil {
		err = namedError{fmt.Errorf("%s: %w", filepath.Join(c.path, "tokenizer.json"), err)}
	}
	return t, err
}

func spelling(t *tokenizer.Tokenizer, id int32) string {
	if id == tokenizer.None {
		return ""
	}
	return string(t.Bytes(id))
}

func stopTokens(t *tokenizer.Tokenizer, named []int32) []int32 {
	stops := slices.Clone(named)
	if t.EOS() != tokenizer.None {
		stops = append(stops, t.EOS())
	}
	for _, text := range stopTexts {
		if id, ok := t.Lookup(text); ok && t.IsControl(id) {
			stops = append(stops, id)
		}
	}
	slices.Sort(stops)
	return slices.Compact(stops)
}

// Close unmaps the weights. A program compiled from Plan must be closed first.
func (m *Model) Close() error { return m.loader.source.Close() }
