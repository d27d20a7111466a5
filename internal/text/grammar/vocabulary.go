package grammar

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"
)

// Tokens is what a grammar needs of a tokenizer.
type Tokens interface {
	// Bytes returns a token's text, or nothing for an id without a token.
	Bytes(id int32) []byte
	// IsControl reports whether a token is structure rather than text.
	IsControl(id int32) bool
}

// Vocabulary is a model's tokens, arranged for computing masks. It is
// immutable, so one serves all of a model's grammars.
//
// Nearly all tokens are plain: a few whole characters, none of which can end or
// escape a string or a tag. Inside a string they are allowed wholesale, so that
// only the few thousand others are tried one by one.
type Vocabulary struct {
	tokens Tokens
	size   int

	plain, other trie
	quoted       trie                    // those of the others that hold a quote
	plainUpTo    [plainLength + 1]bitset // by length in characters
	ends         bitset
	silent       bitset // control tokens and rows without a token, but no ends
	all          bitset
}

const (
	plainLength = 24
	notPlain    = `"<>\` // besides the control characters, in order
)

func isPlain(r rune) bool { return r >= ' ' && !strings.ContainsRune(notPlain, r) }

// NewVocabulary arranges the ids below size, which is the length of a row of
// logits. ends are the tokens that end an output.
func NewVocabulary(tokens Tokens, size int, ends []int32) *Vocabulary {
	v := &Vocabulary{tokens: tokens, size: size, ends: newBitset(size), silent: newBitset(size), all: newBitset(size)}
	for n := range v.plainUpTo {
		v.plainUpTo[n] = newBitset(size)
	}
	for _, id := range ends {
		if id >= 0 && int(id) < size {
			v.ends.add(id)
		}
	}
	plain, other := make([]trieEntry, 0, size), []trieEntry(nil)
	for id := range int32(size) {
		v.all.add(id)
		text := tokens.Bytes(id)
		switch n := plainCharacters(text); {
		case v.ends.has(id):
		case len(text) == 0 || tokens.IsControl(id):
			v.silent.add(id)
		case n > 0:
			v.plainUpTo[n].add(id)
			plain = append(plain, newTrieEntry(text, id))
		default:
			other = append(other, newTrieEntry(text, id))
		}
	}
	for n := 1; n <= plainLength; n++ {
		v.plainUpTo[n].addAll(v.plainUpTo[n-1])
	}
	v.plain, v.other = newTrie(plain, tokens), newTrie(other, tokens)
	v.quoted = newTrie(slices.DeleteFunc(other, func(e trieEntry) bool { return !bytes.ContainsRune(tokens.Bytes(e.id), '"') }), tokens)
	return v
}

// height is the most bytes in a token.
func (v *Vocabulary) height() int { return max(v.plain.height, v.other.height) }

// plainCharacters returns the length of a plain token, and zero for any other.
func plainCharacters(text []byte) (n int) {
	for ; len(text) > 0; n++ {
		r, size := utf8.DecodeRune(text)
		if n == plainLength || r == utf8.RuneError || !isPlain(r) {
			return 0
		}
		text = text[size:]
	}
	return n
}

type bitset []uint64

func newBitset(size int) bitset { return make(bitset, (size+63)/64) }

func (s bitset) has(id int32) bool { return s[id>>6]>>(id&63)&1 != 0 }

func (s bitset) add(id int32) { s[id>>6] |= 1 << (id & 63) }

func (s bitset) addAll(other bitset) {
	for i, word := range other {
		s[i] |= word
	}
}

// trie holds its nodes in preorder, so a walk reads memory forwards.
type trie struct {
	nodes  []trieNode
	height int
}

type trieNode struct {
	edge  uint32 // depth<<8 | byte
	after int32  // the first node that is not below this one
	token int32  // negative if no token ends here
}

type trieEntry struct {
	head uint64 // the first bytes, which settle most comparisons
	id   int32
}

func newTrieEntry(text []byte, id int32) trieEntry {
	var head [8]byte
	copy(head[:], text)
	return trieEntry{binary.BigEndian.Uint64(head[:]), id}
}

func newTrie(entries []trieEntry, tokens Tokens) trie {
	slices.SortFunc(entries, func(a, b trieEntry) int {
		if a.head != b.head {
			return cmp.Compare(a.head, b.head)
		}
		return bytes.Compare(tokens.Bytes(a.id), tokens.Bytes(b.id))
	})
	t := trie{nodes: make([]trieNode, 0, 2*len(entries))}
	var previous []byte
	var path []int
	closeTo := func(depth int) {
		for _, node := range path[depth:] {
			t.nodes[node].after = int32(len(t.nodes))
		}
		path = path[:depth]
	}
	for _, entry := range entries {
		text, shared := tokens.Bytes(entry.id), 0
		// The last byte is never shared, so two tokens of one text get a node each.
		for shared < min(len(previous), len(text)-1) && previous[shared] == text[shared] {
			shared++
		}
		closeTo(shared)
		for depth := shared; depth < len(text); depth++ {
			path = append(path, len(t.nodes))
			t.nodes = append(t.nodes, trieNode{edge: uint32(depth)<<8 | uint32(text[depth]), token: -1})
		}
		t.nodes[len(t.nodes)-1].token = entry.id
		previous, t.height = text, max(t.height, len(text))
	}
	closeTo(0)
	return t
}
