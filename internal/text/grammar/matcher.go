package grammar

import (
	"errors"
	"fmt"
	"sync"
)

// cacheBytes is the size at which a grammar forgets its states and masks.
const cacheBytes = 16 << 20

// Grammar is a rule over a vocabulary, with the masks computed so far. It is
// safe for concurrent use, and its matchers share those masks.
type Grammar struct {
	vocab *Vocabulary
	start *state
	limit int

	mu    sync.Mutex
	cache *automaton
}

// New joins a rule to a vocabulary. It does almost no work.
func New(rule Rule, vocab *Vocabulary) (*Grammar, error) {
	a := newAutomaton()
	start := a.start(rule)
	if start == dead {
		return nil, errors.New("the grammar allows no text")
	}
	return &Grammar{vocab: vocab, start: a.states[start], limit: cacheBytes, cache: a}, nil
}

// Bytes is the memory that the grammar may come to hold, however many matchers it has.
func (g *Grammar) Bytes() int64 { return int64(g.limit) }

// Matcher follows one output through a grammar.
type Matcher struct {
	grammar *Grammar
	state   *state
}

// Matcher returns a matcher at the start of an output.
func (g *Grammar) Matcher() *Matcher { return &Matcher{g, g.start} }

// Clone returns an independent matcher at the same place, for the cost of two words.
func (m *Matcher) Clone() *Matcher { return &Matcher{m.grammar, m.state} }

// Mask returns the tokens that may come next: token t is bit t%64 of word t/64.
// Nil allows every token. The caller must not change the result, which stays valid.
func (m *Matcher) Mask() []uint64 {
	m.grammar.mu.Lock()
	defer m.grammar.mu.Unlock()
	a := m.refresh()
	if s := m.state; !s.hasMask {
		s.mask, s.hasMask = a.computeMask(s, m.grammar.vocab), true
	}
	return m.state.mask
}

// Accept advances over a token. If Mask does not allow it, the matcher stays
// where it was. A token that is not text, such as an end token, moves nothing.
func (m *Matcher) Accept(token int32) error {
	m.grammar.mu.Lock()
	defer m.grammar.mu.Unlock()
	a, v := m.refresh(), m.grammar.vocab
	switch {
	case token < 0 || int(token) >= v.size:
		return fmt.Errorf("token %d is outside the vocabulary of %d", token, v.size)
	case v.ends.has(token):
		if !m.state.canEnd {
			return fmt.Errorf("the grammar does not allow the end token %d here", token)
		}
	case v.silent.has(token):
		if !m.state.free {
			return fmt.Errorf("the grammar does not allow token %d, which is not text, here", token)
		}
	default:
		at, text := m.state.id, v.tokens.Bytes(token)
		for _, b := range text {
			if at = a.step(at, b); at == dead {
				return fmt.Errorf("the grammar does not allow token %d (%q) here", token, text)
			}
		}
		m.state = a.states[at]
	}
	return nil
}

// refresh empties a full cache, and moves the matcher into the current one.
func (m *Matcher) refresh() *automaton {
	g := m.grammar
	if g.cache.size() > g.limit {
		// Matchers may still hold old states, which should not pin their masks.
		for _, s := range g.cache.states[dead+1:] {
			s.mask, s.plainMask = nil, nil
		}
		g.cache = newAutomaton()
	}
	m.state = g.cache.adopt(m.state)
	return g.cache
}
