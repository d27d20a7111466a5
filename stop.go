package idem

import (
	"slices"
	"strings"
)

// stopFinder ends an answer's text before the first stop string. It holds back whatever may still turn out
// to be the start of one. Offsets count the bytes of the text that is shown.
type stopFinder struct {
	stops   []string
	include bool // the stop string is released too
	// reasoning is shown the text ahead of its release, to tell where the answer starts. It is nil once it has.
	reasoning reasoningScout

	held     string
	released int
	partial  []match // in the order of their starts
	complete []match // in the order of their ends, while it is unknown whether they are in the reasoning
	tag      span    // that closed the reasoning
	answer   int     // where the answer starts, as far as is known
	found    string
}

type reasoningScout interface {
	parser
	ReasoningEnd() (start, end int, over bool)
}

type span struct{ start, end int }

// match is the part of the text that spells a stop string, but for its rest.
type match struct {
	span
	stop, rest string
}

// write returns the text that a piece releases. A hidden piece is the spelling of a token that is not shown:
// a stop string may name it, from its start, and is not broken by it.
func (f *stopFinder) write(piece string, hidden bool) string {
	if len(f.stops) == 0 {
		if hidden {
			return ""
		}
		return piece
	}
	f.advance(piece, hidden)
	if !hidden {
		f.held += piece
		if f.reasoning != nil {
			f.reasoning.Write(piece)
		}
	}
	return f.release()
}

// flush returns what is still held at the end of the answer.
func (f *stopFinder) flush(cutByLimit bool) string {
	if f.found != "" {
		return ""
	}
	if f.reasoning != nil {
		f.reasoning.Close(cutByLimit)
	}
	f.partial = nil
	return f.release()
}

// advance extends the matches by a piece, and starts those that begin in it.
func (f *stopFinder) advance(piece string, hidden bool) {
	at, before := f.released+len(f.held), len(f.complete)
	open := f.partial
	f.partial = f.partial[:0]
	extend := func(m match, from int) {
		n := min(len(m.rest), len(piece)-from)
		if m.rest[:n] != piece[from:from+n] {
			if hidden && m.rest != m.stop {
				f.partial = append(f.partial, m)
			}
			return
		}
		m.rest = m.rest[n:]
		if !hidden {
			m.end = at + from + n
		}
		if m.rest == "" {
			f.complete = append(f.complete, m)
		} else {
			f.partial = append(f.partial, m)
		}
	}
	for _, m := range open {
		extend(m, 0)
	}
	starts := len(piece)
	if hidden {
		starts = min(starts, 1)
	}
	for from := range starts {
		for _, stop := range f.stops {
			if stop != "" {
				extend(match{span{at + from, at + from}, stop, stop}, from)
			}
		}
	}
	// The one that is complete first wins, so that the cut does not depend on how tokens split the text.
	slices.SortStableFunc(f.complete[before:], func(a, b match) int { return a.end - b.end })
}

func (f *stopFinder) release() string {
	f.followReasoning()
	f.complete = slices.DeleteFunc(f.complete, f.inReasoning)
	cut := f.released + len(f.held)
	if f.reasoning == nil && len(f.complete) > 0 {
		first := f.complete[0]
		f.found = first.stop
		if f.include {
			return f.take(first.start) + first.stop
		}
		return f.take(first.start)
	}
	for _, m := range f.complete {
		cut = min(cut, m.start)
	}
	if len(f.partial) > 0 {
		cut = min(cut, f.partial[0].start)
	}
	return f.take(cut)
}

func (f *stopFinder) take(end int) string {
	text := f.held[:end-f.released]
	f.held, f.released = f.held[len(text):], end
	return text
}

func (f *stopFinder) followReasoning() {
	if f.reasoning != nil {
		var over bool
		f.tag.start, f.tag.end, over = f.reasoning.ReasoningEnd()
		f.answer = f.tag.end
		if !over {
			return
		}
		f.reasoning = nil
	}
	// The line breaks after the tag are no part of the answer.
	if f.tag.start < f.tag.end && f.answer >= f.released {
		rest := f.held[f.answer-f.released:]
		f.answer += len(rest) - len(strings.TrimLeft(rest, "\r\n"))
	}
}

// inReasoning reports whether a match is known to start before the answer, without naming the closing tag.
func (f *stopFinder) inReasoning(m match) bool {
	if f.reasoning != nil {
		return m.start < f.answer && m.end <= f.answer
	}
	namesTag := f.tag.start < f.tag.end && m.start <= f.tag.start && m.end >= f.tag.end
	return m.start < f.answer && !namesTag
}
