package tokenizer

import (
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
	// A character is its combining class, its place and its rune, so that a plain sort is stable.
	const classShift, placeShift = 56, 21
	chars := make([]uint64, 0, utf8.RuneCountInString(text))
	var scratch, pair []byte
	for at, r := range text {
		scratch = norm.NFD.AppendString(scratch[:0], text[at:at+utf8.RuneLen(r)])
		for rest := scratch; len(rest) > 0; {
			part, n := utf8.DecodeRune(rest)
			chars = append(chars, uint64(norm.NFD.Properties(rest).CCC())<<classShift|uint64(len(chars))<<placeShift|uint64(part))
			rest = rest[n:]
		}
	}
	for end := 0; end < len(chars); end++ {
		start := end
		for end < len(chars) && chars[end]>>classShift != 0 {
			end++
		}
		slices.Sort(chars[start:end])
	}
	kept := make([]rune, 0, len(chars))
	starter, lastClass := -1, uint64(0)
	for _, c := range chars {
		r, class := rune(c&(1<<placeShift-1)), c>>classShift
		if starter >= 0 && (starter == len(kept)-1 || lastClass < class) {
			pair = utf8.AppendRune(utf8.AppendRune(pair[:0], kept[starter]), r)
			scratch = norm.NFC.Append(scratch[:0], pair...)
			if utf8.RuneCount(scratch) == 1 {
				kept[starter], _ = utf8.DecodeRune(scratch)
				continue
			}
		}
		lastClass = class
		if class == 0 {
			starter = len(kept)
		}
		kept = append(kept, r)
	}
	return string(kept)
}
