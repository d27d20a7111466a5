package tokenizer

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Range is the bytes of a text from Start up to, but not including, End.
type Range struct{ Start, End int }

// Options steer Encode. Added tokens that are not control tokens, such as
// <think>, are text and are always recognised.
type Options struct {
	// AddBOS puts BOS first, if the model expects it and the text does not
	// already start with it. With Frames, it adds all the tokens around one text.
	AddBOS bool
	// Special turns the spellings of control tokens into those tokens.
	Special bool
	// Plain lists untrusted parts of the text, in any order. A spelling that
	// overlaps one by even a byte stays plain text. A range is no token
	// boundary: without such a spelling it changes nothing.
	Plain []Range
	// Breaks lists, in order, offsets that no token spans. Each must lie between two characters.
	Breaks []int
}

// Encode returns the tokens of text. Bytes that are not UTF-8 are kept. Bytes
// that the vocabulary has no token for are dropped, as Hugging Face drops them.
func (t *Tokenizer) Encode(text string, opts Options) []int32 {
	w := t.takeWorkspace()
	defer t.returnWorkspace(w)

	plain := slices.DeleteFunc(slices.Clone(opts.Plain), func(r Range) bool { return r.Start >= r.End })
	slices.SortFunc(plain, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	if !opts.Special {
		plain = []Range{{0, len(text)}}
	}

	ids := make([]int32, 0, len(text)/3+2)
	done, blankUntil, breaks := 0, 0, opts.Breaks
	encodeUpTo := func(end int) {
		place := afterToken
		if done == 0 {
			place = atStart
		}
		for ; len(breaks) > 0 && breaks[0] <= end; breaks = breaks[1:] {
			if breaks[0] > done {
				ids = t.encodeStretch(ids, w, text[done:breaks[0]], place)
				done, place = breaks[0], afterBreak
			}
		}
		ids = t.encodeStretch(ids, w, text[min(done, end):end], place)
	}
	ahead := opts.Breaks
	for at := 0; at < len(text); at++ {
		if !t.added.begins[text[at]] {
			continue
		}
		for len(plain) > 0 && plain[0].End <= at {
			plain = plain[1:]
		}
		for len(ahead) > 0 && ahead[0] <= at {
			ahead = ahead[1:]
		}
		trusted, end := len(text), len(text)
		if len(plain) > 0 {
			trusted = plain[0].Start - at
		}
		if len(ahead) > 0 {
			end = min(end, ahead[0])
		}
		if token, n := t.added.longest(text[at:end], trusted); n > 0 {
			encodeUpTo(at)
			ids = append(ids, token)
			done = at + n
			at = done - 1
			if t.stripAfter[token] { // an added token within that white space is still found
				if blankUntil < done {
					blankUntil = len(text) - len(strings.TrimLeftFunc(text[done:], unicode.IsSpace))
				}
				done = blankUntil
			}
		}
	}
	encodeUpTo(len(text))

	if opts.AddBOS && t.frames != nil {
		ids, _ = t.frames.Single.Fill(ids, nil)
	}
	if opts.AddBOS && t.addBOS && (len(ids) == 0 || ids[0] != t.bos) {
		ids = slices.Insert(ids, 0, t.bos)
	}
	return ids
}

// place is what a stretch of text follows, which decides whether SentencePiece puts a space before it.
type place uint8

const (
	atStart place = iota
	afterToken
	afterBreak
)

// encodeStretch appends the tokens of text that holds no added token.
func (t *Tokenizer) encodeStretch(ids []int32, w *workspace, text string, at place) []int32 {
	if text == "" {
		return ids
	}
	if t.words != nil {
		return t.encodeWords(ids, w, text)
	}
	if t.rules.nfc {
		text = toNFC(text)
	}
	if t.characters {
		text = t.rules.markSpaces(text, at)
	}
	for text != "" {
		n := t.pieceLength(text)
		if cap(ids)-len(ids) < min(n, cachedBytes) {
			ids = slices.Grow(ids, len(ids)) // doubles, where append would copy many more times
		}
		ids = t.encodePiece(ids, w, text[:n])
		text = text[n:]
	}
	return ids
}

func (t *Tokenizer) encodePiece(ids []int32, w *workspace, piece string) []int32 {
	if len(piece) == 1 && !t.characters && t.byteTokens[piece[0]] != None {
		return append(ids, t.byteTokens[piece[0]])
	}
	if len(piece) > cachedBytes {
		return t.mergePiece(ids, w, piece)
	}
	entry := &w.cache[maphash.String(t.vocab.seed, piece)%cacheEntries]
	if string(entry.text[:entry.textLen]) == piece {
		return append(ids, entry.ids[:entry.idsLen]...)
	}
	start := len(ids)
	ids = t.mergePiece(ids, w, piece)
	if len(ids)-start <= len(entry.ids) {
		entry.textLen = uint8(copy(entry.text[:], piece))
		entry.idsLen = uint8(copy(entry.ids[:], ids[start:]))
	}
	return ids
}

func (t *Tokenizer) mergePiece(ids []int32, w *workspace, piece string) []int32 {
	if t.rules.ignoreMerges && len(piece) <= maxTokenLength {
		w.text = append(w.text[:0], piece...)
		if id := t.vocab.find(w.text); id != None {
			return append(ids, id)
		}
	}
	unmerged := slices.Grow(w.merger.unmerged[:0], len(piece))
	for piece != "" {
		n, id := 1, None
		if t.characters {
			_, n = utf8.DecodeRuneInString(piece)
			w.text = append(w.text[:0], piece[:n]...)
			id = t.vocab.find(w.text)
		}
		if id != None {
			unmerged = append(unmerged, id)
		} else {
			for i := range n {
				if id := t.byteTokens[piece[i]]; id != None {
					unmerged = append(unmerged, id)
				}
			}
		}
		piece = piece[n:]
	}
	w.merger.unmerged = unmerged
	return w.merger.run(ids, t.merges, mergeStride)
}

const (
	idleWorkspaces = 4
	cacheEntries   = 1 << 14
	cachedBytes    = 30 // makes an entry one cache line
	keptSymbols    = 1 << 12
)

// workspace is what one Encode call works in. Each has its own piece cache, so
// that looking a piece up takes no lock.
type workspace struct {
	cache  *[cacheEntries]cacheEntry
	merger merger
	text   []byte
}

type cacheEntry struct {
	textLen, idsLen uint8
	text            [cachedBytes]byte
	ids             [8]int32
}

func (t *Tokenizer) takeWorkspace() *workspace {
	select {
	case w := <-t.idle:
		return w
	default:
		return &workspace{cache: new([cacheEntries]cacheEntry)}
	}
}

func (t *Tokenizer) returnWorkspace(w *workspace) {
	if cap(w.merger.unmerged) > keptSymbols {
		w.merger = merger{}
	}
	select {
	case t.idle <- w:
	default:
	}
}
