package grammar

import (
	"errors"
	"fmt"
	"sync"
)

const (
	// A grammar forgets its states and masks at cacheBytes, and cachePerRuleByte more for the size of its
	// rules, since larger rules have wider states.
	cacheBytes       = 4 << 20
	cachePerRuleByte = 2
	// maxWeight bounds the threads that an output keeps alive, which cannot be forgotten, beyond those
	// that the size of the rules accounts for. A level of JSON takes about three.
	maxWeight = 8192
)

// Grammar is a rule over a vocabulary, with the masks computed so far. It is
// safe for concurrent use: its matchers share those masks, and take turns.
type Grammar struct {
	vocab     *Vocabulary
	start     *state
	ruleBytes int

	mu    sync.Mutex
	cache *automaton
}

// New joins a rule to a vocabulary. It computes no mask.
func New(rule Rule, vocab *Vocabulary) (*Grammar, error) {
	g := &Grammar{vocab: vocab, ruleBytes: bytesOf(rule)}
	g.cache = newAutomaton(cacheBytes + cachePerRuleByte*g.ruleBytes)
	g.start = g.cache.start(rule)
	if g.start == nil {
		return nil, errors.New("the grammar allows no text")
	}
	return g, nil
}

// Bytes is the memory that the grammar may come to hold: its rules, its cache, and half as much as that
// again for what one step adds and what matchers keep alive.
func (g *Grammar) Bytes() int64 { return int64(g.ruleBytes + g.cache.limit + g.cache.limit/2) }

// RuleBytes is the part of Bytes that the rules take.
func (g *Grammar) RuleBytes() int64 { return int64(g.ruleBytes) }

// Matcher follows one output through a grammar. Any goroutine may use it, but only one at a time.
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
	g := m.grammar
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cache.trim(nil)
	m.state = g.cache.adopt(m.state)
	return g.cache.mask(m.state, g.vocab)
}

// Accept advances over a token. If Mask does not allow it, or the output is nested too deeply to follow,
// the matcher stays where it was. A token that is not text, such as an end token, moves nothing.
func (m *Matcher) Accept(token int32) error {
	g, v := m.grammar, m.grammar.vocab
	switch {
	case token < 0 || int(token) >= v.size:
		return fmt.Errorf("token %d is outside the vocabulary of %d", token, v.size)
	case v.ends.has(token):
		if !m.state.canEnd {
			return fmt.Errorf("the grammar does not allow the end token %d here", token)
		}
		return nil
	case v.silent.has(token):
		if !m.state.free {
			return fmt.Errorf("the grammar does not allow token %d, which is not text, here", token)
		}
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	text := v.tokens.Bytes(token)
	next := g.cache.read(m.state, string(text))
	switch {
	case next == nil:
		return fmt.Errorf("the grammar does not allow token %d (%q) here", token, text)
	case int(weightOf(next.threads))-len(next.threads) > maxWeight+g.ruleBytes/threadBytes:
		return errors.New("the answer is nested too deeply for its grammar to follow")
	}
	m.state = next
	return nil
}
