package idem

import (
	"strings"

	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// textFilter turns an answer's tokens into text, and ends it before the first stop string. It holds
// back whatever may still turn out to be the start of one.
type textFilter struct {
	decoder *tokenizer.Decoder
	hidden  func(token int32) bool // tokens that add no text
	stops   []string
	held    string
	stop    string // the one that was found
}

// next returns the text that a token releases.
func (f *textFilter) next(token int32) string {
	if f.hidden(token) {
		return ""
	}
	return f.write(f.decoder.Next(token))
}

// flush returns what is still held at the end of the answer.
func (f *textFilter) flush() string {
	if f.stop != "" {
		return ""
	}
	return f.held + f.decoder.Flush()
}

func (f *textFilter) write(piece string) string {
	text := f.held + piece
	cut, end := 0, 0
	for _, stop := range f.stops {
		at := strings.Index(text, stop)
		if at < 0 || stop == "" {
			continue
		}
		// The one that is complete first wins, so that the cut does not depend on how tokens split the text.
		if f.stop == "" || at+len(stop) < end || at+len(stop) == end && at < cut {
			f.stop, cut, end = stop, at, at+len(stop)
		}
	}
	if f.stop == "" {
		cut = f.undecidedFrom(text)
	}
	f.held = text[cut:]
	return text[:cut]
}

// undecidedFrom returns where the longest ending of text that begins a stop string starts.
func (f *textFilter) undecidedFrom(text string) int {
	for i := range text {
		for _, stop := range f.stops {
			if strings.HasPrefix(stop, text[i:]) {
				return i
			}
		}
	}
	return len(text)
}
