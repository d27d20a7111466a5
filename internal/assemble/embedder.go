package assemble

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/engine/embed"
	"github.com/idem-llm/idem/internal/model/embedding"
)

// Embedder is a running model that gives vectors or scores.
type Embedder struct {
	*embed.Runner
	*embedding.Pipeline
}

// encoderTexts is the default of Options.Parallel for an encoder, whose texts are short and hold little state.
const encoderTexts = 32

// fitToEmbedder drops the options that only generating has a use for, so that one set serves every model.
func (m *Model) fitToEmbedder() error {
	p, o := m.files.Pipeline, &m.opts
	if o.Job != nil {
		return errors.New("an embedder or a reranker runs on one host, and not in an MPI job")
	}
	o.Draft, o.CacheDisk, o.Context = DraftNone, 0, min(o.Context, p.Limit)
	if p.Entry != "" {
		o.Parallel = cmp.Or(o.Parallel, encoderTexts)
	}
	return nil
}

// wantEmbedder makes room for full passes, in which each text may leave most of a page empty.
func (m *Model) wantEmbedder(w *engine.Wants) {
	p := m.files.Pipeline
	const threadRows, mostRows = 64, 2048 // narrow products divide among threads mainly by their rows
	w.Chunk = cmp.Or(w.Chunk, max(m.executor.Capabilities(m.plan()).Chunk, min(threadRows*m.host.Threads(), mostRows)))
	if p.Entry != "" && w.Chunk > 0 {
		w.Chunk = max(w.Chunk, w.Context) // a text is never split
		w.Reserve += 4 * int64(len(p.Positions)+2*(w.Chunk+w.Parallel)*p.Width)
	}
	texts := cmp.Or(w.Parallel, engine.DefaultParallel)
	w.ExtraPages = max((w.Chunk+texts)/backend.PageTokens+texts-w.Context/backend.PageTokens, 0)
}

func (m *Model) startEmbedder() (*Running, error) {
	if err := m.place(m.compile); err != nil {
		return nil, err
	}
	m.warnOfContext()
	p, info, limits := m.files.Pipeline, m.info(), m.memory.Limits
	if err := m.check(); err != nil {
		return nil, err
	}
	if p.Entry != "" && limits.Rows < limits.Context {
		return nil, fmt.Errorf("a pass on %s takes %d tokens, and a text may have %d; lower --context", info.Device, limits.Rows, limits.Context)
	}
	runner := embed.New(m.program, embed.Options{
		Pipeline: p, Entry: p.Entry, Pages: min(m.memory.LeastPages(), limits.Pages), Capacity: info.Capacity, Check: m.check,
	})
	return &Running{
		Info: info, Embedder: &Embedder{runner, p}, Tokenizer: m.files.Tokenizer, Log: m.opts.Logger,
		Close: sync.OnceValue(func() error {
			runner.Close()
			return m.close()
		}),
	}, nil
}

// Embedding is the part of Info that only an embedder or a reranker has.
type Embedding struct {
	Dimensions, Limit   int
	Pooling             string
	Normalized, Reranks bool
	Prompts             map[string]string
}

func (m *Model) embedding() *Embedding {
	p := m.files.Pipeline
	switch {
	case p == nil:
		return nil
	case p.Head != nil:
		return &Embedding{Limit: p.Limit, Reranks: true}
	}
	return &Embedding{Dimensions: p.Width, Limit: p.Limit, Pooling: p.Pooling, Normalized: p.Normalize, Prompts: p.Prompts}
}
