package tokenizer

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"math/bits"
)

// vocabulary holds every token's bytes in flat arrays, which cost a fraction
// of a map of strings and nothing to the garbage collector.
type vocabulary struct {
	text  []byte
	start []uint32 // token id is text[start[id]:start[id+1]]
	types []uint8

	// index is an open-addressed table of the tokens that merging may
	// produce: high hash bits above id+1, or zero for a free slot.
	index []uint32
	seed  maphash.Seed
}

const indexIDMask = 2*maxTokens - 1

// unspell appends the bytes that a file's spelling of a normal token stands for.
type unspell func(dst []byte, token string) []byte

func newVocabulary(spec *Spec, decode unspell) (vocabulary, error) {
	n, size := len(spec.Tokens), 0
	for _, token := range spec.Tokens {
		size += len(token)
	}
	v := vocabulary{
		text:  make([]byte, 0, size),
		start: make([]uint32, n+1),
		types: make([]uint8, n),
		index: make([]uint32, tableSize(n)),
		seed:  maphash.MakeSeed(),
	}
	for id, token := range spec.Tokens {
		kind := spec.tokenType(id)
		switch kind {
		case TypeNormal:
			v.text = decode(v.text, token)
		case TypeControl, TypeUnknown:
			kind = TypeControl
			v.text = append(v.text, token...)
		case TypeUserDefined:
			v.text = append(v.text, token...)
		case TypeByte:
			b, ok := parseByteToken(token)
			if !ok {
				return v, fmt.Errorf("byte token %d is spelled %q, not like <0x0A>", id, token)
			}
			v.text = append(v.text, b)
		}
		v.types[id], v.start[id+1] = uint8(kind), uint32(len(v.text))
	}
	// Hashing apart leaves a loop short enough for its cache misses to overlap.
	hashes := make([]uint32, n)
	for id := range hashes {
		hashes[id] = v.hash(v.bytes(int32(id)))
	}
	// Normal tokens go first, so that they win over added ones of the same text.
	for _, kind := range []int32{TypeNormal, TypeUserDefined} {
		for id := range int32(n) {
			if text := v.bytes(id); v.types[id] == uint8(kind) && len(text) > 0 {
				if slot := v.probe(text, hashes[id]); *slot == 0 {
					*slot = hashes[id]&^indexIDMask | uint32(id+1)
				}
			}
		}
	}
	return v, nil
}

// tableSize returns a power of two that n entries fill to at most two thirds.
func tableSize(n int) int { return 1 << bits.Len(uint(n+n/2+1)) }

func (v *vocabulary) bytes(id int32) []byte {
	end := v.start[id+1]
	return v.text[v.start[id]:end:end]
}

// hash gives a place in the index in its low bits, and a tag in the others.
func (v *vocabulary) hash(text []byte) uint32 { return uint32(maphash.Bytes(v.seed, text)) }

func idIn(slot uint32) int32 { return int32(slot&indexIDMask) - 1 }

// probe returns the slot that holds text, or the free one where it belongs.
func (v *vocabulary) probe(text []byte, hash uint32) *uint32 {
	for at, mask := hash, uint32(len(v.index)-1); ; at++ {
		slot := &v.index[at&mask]
		if *slot == 0 || *slot^hash <= indexIDMask && bytes.Equal(v.bytes(idIn(*slot)), text) {
			return slot
		}
	}
}

const findBatch = 384

// findAll is find for up to findBatch texts. A lookup misses the cache three times, each waiting for the last,
// so each step is first taken for all the texts, whose misses overlap.
func (v *vocabulary) findAll(ids []int32, texts [][]byte) {
	var hashes [findBatch]uint32
	var guesses [findBatch][]byte
	for i := range ids {
		hashes[i] = v.hash(texts[i])
	}
	for i := range ids {
		ids[i] = idIn(v.index[hashes[i]&uint32(len(v.index)-1)])
	}
	for i, id := range ids {
		if id != None {
			guesses[i] = v.bytes(id)
		}
	}
	for i := range ids {
		if !bytes.Equal(guesses[i], texts[i]) {
			ids[i] = idIn(*v.probe(texts[i], hashes[i]))
		}
	}
}

// find returns the token for text, or None. It never returns a control token,
// so no merge can make one out of plain text.
func (v *vocabulary) find(text []byte) int32 {
	return idIn(*v.probe(text, v.hash(text)))
}
