// Package script lets tests dictate what a model writes. The request still passes through the template,
// the cache, the engine, the grammar and the output parser; only the choice of each token is taken away.
// Nothing outside this module can reach it, and nothing in the product sets a script.
package script

import (
	"context"

	"github.com/idem-llm/idem/internal/engine"
)

type key struct{}

// With makes a request under ctx write text and then an end token. Behind the server, set it in a
// handler that wraps the server's.
func With(ctx context.Context, text string) context.Context {
	return context.WithValue(ctx, key{}, text)
}

// From returns the text that With set.
func From(ctx context.Context) (text string, ok bool) {
	text, ok = ctx.Value(key{}).(string)
	return text, ok
}

// Force returns a constraint that allows only the given tokens in turn, and then the last one again.
// A token that inner, which may be nil, forbids fails the request.
func Force(tokens []int32, vocab int, inner engine.Constraint) engine.Constraint {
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
