package idem

import (
	"context"
	"slices"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// Model is a loaded model. Its methods are safe for concurrent use.
type Model struct {
	info     Info
	defaults Defaults
	running  *assemble.Running
}

// Info describes the model.
func (m *Model) Info() Info { return m.info }

// Tokenize returns the tokens of a text. The spelling of a control token becomes that token, so text
// from strangers belongs in a Conversation. addBOS puts a BOS token first if the model expects one; for an
// embedder it adds all that goes around a text.
func (m *Model) Tokenize(text string, addBOS bool) []int32 {
	return m.running.Tokenizer.Encode(text, tokenizer.Options{AddBOS: addBOS, Special: true})
}

// Detokenize returns the text of tokens, control tokens included. Ids without a token give nothing.
func (m *Model) Detokenize(tokens []int32) string { return m.running.Tokenizer.Decode(tokens) }

// SaveCache writes the whole prefix cache to its folder, and returns when that is done or ctx ends.
// Requests go on meanwhile. Close saves it too.
func (m *Model) SaveCache(ctx context.Context) error {
	if m.running.Embedder != nil {
		return nil
	}
	return publicError(m.running.Engine.Save(ctx))
}

// Failed ends, with the cause, once the model can answer no more: its device or a rank is lost, or one of its
// files was changed. Every request then fails, and nothing more is cached. Close does not end it.
func (m *Model) Failed() context.Context {
	if e := m.running.Embedder; e != nil {
		return e.Failed()
	}
	return m.running.Engine.Failed()
}

// Close ends all requests with ErrClosed, writes the cache to disk and frees the model's memory.
// Further calls do nothing.
func (m *Model) Close() error { return m.running.Close() }

func (m *Model) isStopToken(token int32) bool { return slices.Contains(m.running.StopTokens, token) }
