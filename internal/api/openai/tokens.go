package openai

import (
	"iter"
	"unsafe"

	"github.com/idem-llm/idem"
)

const (
	blockEntries = 512
	// spellingBytes is an entry of a map, and the text of a token.
	spellingBytes = 80
)

// tokenRecord holds the tokens of a reply that is not streamed. As idem.Tokens they would take ten times as much.
type tokenRecord struct {
	choices   [][][]entry // for each, blocks that are never copied
	spellings map[int32]string
}

// entry is a token, or before those of one position the number of its alternatives.
type entry struct {
	id      int32
	logprob float32
}

func newTokenRecord(choices int) *tokenRecord {
	return &tokenRecord{choices: make([][][]entry, choices), spellings: map[int32]string{}}
}

// add returns the bytes that it has allocated.
func (r *tokenRecord) add(choice int, token *idem.Token) (bytes int) {
	blocks := r.choices[choice]
	if len(blocks) == 0 || len(blocks[len(blocks)-1])+2+len(token.Top) > blockEntries {
		blocks = append(blocks, make([]entry, 0, blockEntries))
		r.choices[choice], bytes = blocks, blockEntries*int(unsafe.Sizeof(entry{}))
	}
	block, known := &blocks[len(blocks)-1], len(r.spellings)
	put := func(t *idem.Token) {
		*block, r.spellings[t.ID] = append(*block, entry{t.ID, t.Logprob}), t.Text
	}
	*block = append(*block, entry{id: int32(len(token.Top))})
	put(token)
	for i := range token.Top {
		put(&token.Top[i])
	}
	return bytes + (len(r.spellings)-known)*spellingBytes
}

// all returns a choice's tokens, or nil if it has none. Each one's Top lasts until the next.
func (r *tokenRecord) all(choice int) iter.Seq[idem.Token] {
	if len(r.choices[choice]) == 0 {
		return nil
	}
	spell := func(e entry) idem.Token { return idem.Token{ID: e.id, Text: r.spellings[e.id], Logprob: e.logprob} }
	return func(yield func(idem.Token) bool) {
		var top []idem.Token
		for _, block := range r.choices[choice] {
			for len(block) > 0 {
				token, end := spell(block[1]), 2+block[0].id
				top = top[:0]
				for _, e := range block[2:end] {
					top = append(top, spell(e))
				}
				token.Top, block = top, block[end:]
				if !yield(token) {
					return
				}
			}
		}
	}
}
