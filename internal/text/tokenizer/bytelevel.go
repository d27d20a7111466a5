package tokenizer

import (
	"fmt"
	"strings"
)

// byteOfRune undoes GPT-2's spelling, which keeps the printable Latin-1 bytes
// and moves the 68 others, in order, to U+0100 and up. Other runes give -1.
var byteOfRune = func() (table [256 + 68]int16) {
	moved := 256
	for b := range int16(256) {
		table[b] = b
		if b <= ' ' || b >= 0x7F && b <= 0xA0 || b == 0xAD {
			table[b], table[moved] = -1, b
			moved++
		}
	}
	return table
}()

func unspellByteLevel(dst []byte, token string) []byte {
	start := len(dst)
	for _, r := range token {
		if int(r) >= len(byteOfRune) || byteOfRune[r] < 0 {
			// Like Hugging Face, take a token outside the alphabet literally.
			return append(dst[:start], token...)
		}
		dst = append(dst, byte(byteOfRune[r]))
	}
	return dst
}

func (t *Tokenizer) loadByteLevel(spec *Spec) (err error) {
	pre, ok := findPreTokenizer(spec.Pre)
	if !ok {
		return fmt.Errorf("unsupported pre-tokenizer %q (supported: %s)", spec.Pre, strings.Join(preTokenizerNames(), ", "))
	}
	t.pieceLength, t.rules = pre.pieceLength, pre.implied
	if t.vocab, err = newVocabulary(spec, unspellByteLevel); err != nil {
		return err
	}
	for b := range t.byteTokens {
		t.byteTokens[b] = t.vocab.find([]byte{byte(b)})
	}
	t.merges, err = listedMerges(&t.vocab, spec.Merges, unspellByteLevel)
	return err
}
