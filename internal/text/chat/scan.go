package chat

import (
	"slices"
	"strings"
)

// cursor matches syntax at the start of text that may still grow. After a failure further steps do
// nothing, so a caller writes all its steps and then looks at the result once.
type cursor struct {
	rest    string
	failed  bool
	starved bool // it failed only because the text ended
}

func (c *cursor) literal(s string) {
	if c.failed {
		return
	}
	if rest, ok := strings.CutPrefix(c.rest, s); ok {
		c.rest = rest
		return
	}
	c.failed, c.starved = true, strings.HasPrefix(s, c.rest)
}

// optional skips s if it is next.
func (c *cursor) optional(s string) {
	try := *c
	try.literal(s)
	if !try.failed || try.starved {
		*c = try
	}
}

// maxGap bounds the white space before a word, and so the text that is held back and read again.
const maxGap = 256

// words matches each word after white space.
func (c *cursor) words(words ...string) {
	for _, word := range words {
		gap := c.rest[:min(len(c.rest), maxGap)]
		c.rest = c.rest[len(gap)-len(strings.TrimLeft(gap, whitespace)):]
		c.literal(word)
	}
}

// anyWord matches the first of the words that is next after white space, and returns it.
func (c *cursor) anyWord(words ...string) string {
	start := *c
	for _, word := range words {
		*c = start
		c.words(word)
		if !c.failed || c.starved {
			return word
		}
	}
	return ""
}

// before skips the white space before word, which must be next.
func (c *cursor) before(word string) {
	c.words("")
	rest := c.rest
	c.literal(word)
	c.rest = rest
}

// name returns the text before the next end, and skips both.
func (c *cursor) name(end string) string {
	if c.failed {
		return ""
	}
	name, rest, found := strings.Cut(c.rest, end)
	c.rest = rest
	if !found || !isSpellable(name) {
		c.failed, c.starved = true, isSpellable(name)
	}
	return name
}

// findTag returns where tag starts in text. If it is not there, it returns where it may yet start.
func findTag(text, tag string) (at int, found bool) {
	if at := strings.Index(text, tag); at >= 0 {
		return at, true
	}
	at = max(len(text)-len(tag)+1, 0)
	for !strings.HasPrefix(tag, text[at:]) {
		at++
	}
	return at, false
}

// jsonScanner finds the end of a JSON array or object that arrives in pieces. It does not validate.
type jsonScanner struct {
	open              []byte // the closing brackets that are due, outermost first
	inString, escaped bool
	done              bool
}

// advance returns how many bytes of s belong to the value.
func (j *jsonScanner) advance(s string) int {
	for i := range len(s) {
		switch c := s[i]; {
		case j.done:
			return i
		case j.escaped:
			j.escaped = false
		case c == '"':
			j.inString = !j.inString
		case j.inString:
			j.escaped = c == '\\'
		case c == '{':
			j.open = append(j.open, '}')
		case c == '[':
			j.open = append(j.open, ']')
		case (c == '}' || c == ']') && len(j.open) > 0:
			j.open = j.open[:len(j.open)-1]
			j.done = len(j.open) == 0
		}
	}
	return len(s)
}

// closers returns what would end the open string and brackets.
func (j *jsonScanner) closers() string {
	closers := slices.Clone(j.open)
	if j.inString {
		closers = append(closers, '"')
	}
	if j.escaped {
		closers = append(closers, '\\')
	}
	slices.Reverse(closers)
	return string(closers)
}
