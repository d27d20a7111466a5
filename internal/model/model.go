// Package model opens a GGUF file or a Hugging Face folder as a plan and the settings around it, and
// fingerprints it. Package checkpoint reads the formats, and package family says what they mean.
package model

import (
	"context"
	"errors"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/files/weights"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/convert"
	"github.com/idem-llm/idem/internal/model/drafter"
	"github.com/idem-llm/idem/internal/model/embedding"
	"github.com/idem-llm/idem/internal/model/family"
	"github.com/idem-llm/idem/internal/text/sample"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// Options say how to open a model.
type Options struct {
	// Quantize is one of Quantizations, and applies to matrices stored as floats. Empty leaves them as they are.
	Quantize string
	// CacheType is one of CacheTypes: how keys and values are stored, a drafter's too. Empty is f16.
	// An embedder has no cache, and its vectors must not change with a setting that is meant for other models.
	CacheType string
	// Projector is an mmproj file with the vision tower. Empty takes a folder's own, or the one beside a GGUF.
	Projector string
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
	ChatTemplates    map[string]string // Jinja, by name, such as "default" and "tool_use"
	ChatTemplate     string            // the default one; empty if the model has none
	BOSText, EOSText string            // the template's bos_token and eos_token
	StopTokens       []int32           // sorted
	Sampling         sample.Settings   // the model's defaults, else its family's

	// Pipeline is nil unless the model is an embedder or a reranker, which has no logits.
	Pipeline *embedding.Pipeline

	loaded    *family.Model
	towerPath string
}

// Quantizations lists the names that Options.Quantize takes.
func Quantizations() []string { return checkpoint.Quantizations() }

// Open reads a model's settings and small tensors, and checks the shapes of its matrices without reading them.
// The path is a Hugging Face folder, a GGUF file, or the first file of a split GGUF.
func Open(path string, opts Options) (*Model, error) {
	recipe, err := checkpoint.ParseRecipe(opts.Quantize)
	if err != nil {
		return nil, err
	}
	storage, err := parseCacheType(opts.CacheType)
	if err != nil {
		return nil, err
	}
	c, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	var m *family.Model
	var pipeline *embedding.Pipeline
	err = c.Read(func() error {
		if drafter.IsDFlash(c) {
			return errors.New("this is a drafter, which runs only beside the model that it was trained for")
		}
		if family.Embeds(c) {
			m, pipeline, err = family.LoadEmbedder(c, recipe)
		} else {
			m, err = family.Load(c, recipe, storage)
		}
		return err
	})
	if err != nil {
		_ = c.Close() // the first error is the one to tell
		return nil, err
	}
	t := m.Tokenizer
	return &Model{
		Plan: m.Plan, Family: m.Family.Name, Format: c.Format(), Layers: m.Layers, Context: m.Context, Vocab: m.Vocab,
		Tokenizer: t, ChatTemplates: m.Templates, ChatTemplate: m.Templates[checkpoint.DefaultTemplate],
		BOSText: spelling(t, t.BOS()), EOSText: spelling(t, t.EOS()), StopTokens: m.StopTokens, Sampling: m.Sampling,
		Pipeline: pipeline, loaded: m, towerPath: towerPath(m, opts.Projector),
	}, nil
}

func spelling(t *tokenizer.Tokenizer, id int32) string {
	if id == tokenizer.None {
		return ""
	}
	return string(t.Bytes(id))
}

// Types sums up the tensors by the type they are computed in, with the most bytes first.
func (m *Model) Types() []checkpoint.TypeSummary { return m.loaded.Weights.Types() }

// QuantisedInVain reports whether Options.Quantize met quantised matrices, and changed no others.
func (m *Model) QuantisedInVain() bool { return m.loaded.Weights.QuantisedInVain() }

// Convert writes the model as a GGUF file, as convert.Write does.
func (m *Model) Convert(ctx context.Context, path string, progress func(done, total int64)) error {
	return convert.Write(ctx, m.loaded, path, progress)
}

// Files lists every file that the model was read from.
func (m *Model) Files() []string { return m.loaded.Table.Paths() }

// CheckOutput refuses a path to write to that is one of some Files, by whatever name or link.
func CheckOutput(path string, files []string) error { return weights.CheckOutput(path, files) }

// Check fails from the time that a file of weights has been written or cut: what was computed since the
// last call may then be wrong. It costs a system call for each file, and any goroutine may call it.
// A change of a file's name or permissions makes one call hash the weights again.
func (m *Model) Check() error { return m.loaded.Table.Unchanged() }

// Close unmaps the weights. A program compiled from Plan must be closed first.
func (m *Model) Close() error { return m.loaded.Table.Close() }
