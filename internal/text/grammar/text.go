package grammar

import "strings"

// freeText matches any bytes while it watches for a marker. Its position is
// how much of the marker it has just seen.
type freeText struct {
	marker   string
	required bool // the marker ends the text; otherwise it must not occur
	anchored bool // the marker counts only at the start
}

// escaped is the position of an anchored text that can no longer meet its marker.
const escaped = -1

// Text matches any text. Wherever this rule or one of the three below is in
// progress the model is free, and so may also write control tokens.
func Text() Rule { return &freeText{anchored: true} }

// TextUntil matches any text up to and including the first marker, which must not be empty.
func TextUntil(marker string) Rule { return &freeText{marker: marker, required: true} }

// TextWithout matches any text that does not contain marker. Text in which each
// trigger must be followed by a call is
//
//	Sequence(Repeat(Sequence(TextUntil(trigger), call), 0, Unbounded), TextWithout(trigger))
func TextWithout(marker string) Rule { return &freeText{marker: marker} }

// TextNotStarting matches any text that does not start with prefix.
func TextNotStarting(prefix string) Rule { return &freeText{marker: prefix, anchored: true} }

func (f *freeText) enter(c *closure, up *thread) {
	if f.marker == "" {
		f.arrive(c, escaped, up)
	} else {
		f.arrive(c, 0, up)
	}
}

func (f *freeText) arrive(c *closure, seen int, up *thread) {
	complete := seen == len(f.marker)
	if !complete {
		c.wait(f, position{at: int32(seen)}, up)
	}
	if complete == f.required {
		c.resume(up)
	}
}

func (f *freeText) step(c *closure, p position, b byte, up *thread) {
	switch {
	case p.at != escaped && f.marker[p.at] == b:
		f.arrive(c, int(p.at)+1, up)
	case p.at == escaped || f.anchored:
		f.arrive(c, escaped, up)
	default:
		f.arrive(c, overlap(f.marker[:p.at]+string([]byte{b}), f.marker), up)
	}
}

// takesAllPlain reports whether no plain token can complete the marker.
func (f *freeText) takesAllPlain(p position) bool {
	return p.at == escaped || strings.ContainsFunc(f.marker[p.at:], func(r rune) bool { return !isPlain(r) })
}

// overlap returns the length of the longest end of text that marker starts with.
func overlap(text, marker string) int {
	for !strings.HasPrefix(marker, text) {
		text = text[1:]
	}
	return len(text)
}
