// Package script lets tests dictate what a model writes. The request still passes through the template,
// the cache, the engine, the grammar and the output parser; only the choice of each token is taken away.
// Importing it wraps each model as it is loaded, so only tests do.
package script

import (
	"context"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

type key struct{}

// With makes a request under ctx write text and then an end token. Behind the server, set it in a
// handler that wraps the server's.
func With(ctx context.Context, text string) context.Context {
	return context.WithValue(ctx, key{}, text)
}

func init() {
	assemble.Wrap = func(m *assemble.Running) {
		submit := m.Submit
		m.Submit = func(ctx context.Context, r engine.Request) (*engine.Stream, error) {
			if text, ok := ctx.Value(key{}).(string); ok {
				tokens := append(m.Tokenizer.Encode(text, tokenizer.Options{Special: true}), m.StopTokens[0])
				r.Constraint = force(tokens, m.Info.Vocabulary, r.Constraint)
			}
			return submit(ctx, r)
		}
	}
}

// force returns a constraint that allows only the given tokens in turn, and then the last one again.
// A token that inner, which may be nil, forbids fails the request.
func force(tokens []int32, vocab int, inner engine.Constraint) engine.Constraint {
	return &forced{tokens: tokens, mask: make([]uint64, (vocab+63)/64), inner: inner}
}

type forced struct {
	tokens []int32
	mask   []uint64
	inner  engine.Constraint
}

func (f *forced) Mask() []uint64 {
	word := f.tokens[0] / 64
	clear(f.mask)
	f.mask[word] = 1 << (f.tokens[0] % 64)
	if f.inner != nil {
		if allowed := f.inner.Mask(); allowed != nil {
			f.mask[word] &= allowed[word]
		}
	}
	return f.mask
}

func (f *forced) Accept(token int32) error {
	if len(f.tokens) > 1 {
		f.tokens = f.tokens[1:]
	}
	if f.inner == nil {
		return nil
	}
	return f.inner.Accept(token)
}
