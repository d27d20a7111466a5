package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// toNFC returns text in normal form C, normalising only around the characters
// that need it.
func toNFC(text string) string {
	if norm.NFC.QuickSpanString(text) == len(text) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		// An ASCII character never combines with what precedes it.
		start := 0
		for start+1 < len(text) && text[start]|text[start+1] < utf8.RuneSelf {
			start++
		}
		end := start + 1
		for end < len(text) && text[end] >= utf8.RuneSelf {
			end++
		}
		run := text[start:end]
		normal := norm.NFC.String(run)
		// After 30 combining marks x/text inserts a joiner, which plain NFC does not.
		if strings.Count(normal, norm.GraphemeJoiner) != strings.Count(run, norm.GraphemeJoiner) && utf8.ValidString(run) {
			normal = unboundedNFC(run)
		}
		out.WriteString(text[:start])
		out.WriteString(normal)
		text = text[end:]
	}
	return out.String()
}

// unboundedNFC decomposes, orders and composes with no limit on a run of marks.
func unboundedNFC(text string) string {
	type char struct {
		text  string
		class uint8
	}
	var chars []char
	for _, r := range text {
		for _, part := range norm.NFD.String(string(r)) {
			chars = append(chars, char{string(part), norm.NFD.PropertiesString(string(part)).CCC()})
		}
	}
	for end := 0; end < len(chars); end++ {
		start := end
		for end < len(chars) && chars[end].class != 0 {
			end++
		}
		slices.SortStableFunc(chars[start:end], func(a, b char) int { return cmp.Compare(a.class, b.class) })
	}
	var kept []string
	starter, lastClass := -1, uint8(0)
	for _, c := range chars {
		if starter >= 0 && (starter == len(kept)-1 || lastClass < c.class) {
			if joined := norm.NFC.String(kept[starter] + c.text); utf8.RuneCountInString(joined) == 1 {
				kept[starter] = joined
				continue
			}
		}
		if lastClass = c.class; c.class == 0 {
			starter = len(kept)
		}
		kept = append(kept, c.text)
	}
	return strings.Join(kept, "")
}
