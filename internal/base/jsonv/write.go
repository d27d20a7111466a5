package jsonv

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Style mirrors the options of Python's json.dumps.
type Style struct {
	Comma, Colon string // the separators
	Multiline    bool   // one element a line, each level prefixed by Indent
	Indent       string
	ASCII        bool // escape everything outside ASCII
	SortKeys     bool
	PythonFloats bool // respell floats as Python does, instead of keeping their digits
}

var (
	// Compact has no spaces and keeps numbers as they were written.
	Compact = Style{Comma: ",", Colon: ":"}
	// Python is json.dumps(value, ensure_ascii=False).
	Python = Style{Comma: ", ", Colon: ": ", PythonFloats: true}
)

// Append appends the value's JSON to dst; an absent value is null.
func (v Value) Append(dst []byte, style Style) []byte { return style.value(dst, &v, 0) }

func (s *Style) value(dst []byte, v *Value, depth int) []byte {
	switch v.kind {
	case Absent, Null:
		return append(dst, "null"...)
	case String:
		return appendQuoted(dst, v.text, s.ASCII)
	case Array:
		dst = append(dst, '[')
		for i := range v.items {
			dst = s.value(s.separate(dst, i, depth+1), &v.items[i], depth+1)
		}
		return s.close(dst, len(v.items), depth, ']')
	case Object:
		members := v.members
		if s.SortKeys {
			members = slices.Clone(members)
			slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Key, b.Key) })
		}
		dst = append(dst, '{')
		for i := range members {
			dst = appendQuoted(s.separate(dst, i, depth+1), members[i].Key, s.ASCII)
			dst = s.value(append(dst, s.Colon...), &members[i].Value, depth+1)
		}
		return s.close(dst, len(members), depth, '}')
	case Float:
		if s.PythonFloats {
			f, _ := v.Float()
			return append(dst, FormatFloat(f)...)
		}
	case Int:
		if s.PythonFloats && v.text == "-0" {
			return append(dst, '0')
		}
	}
	return append(dst, v.text...)
}

func (s *Style) separate(dst []byte, index, depth int) []byte {
	if index > 0 {
		dst = append(dst, s.Comma...)
	}
	return s.newline(dst, depth)
}

func (s *Style) close(dst []byte, count, depth int, closer byte) []byte {
	if count > 0 {
		dst = s.newline(dst, depth)
	}
	return append(dst, closer)
}

func (s *Style) newline(dst []byte, depth int) []byte {
	if !s.Multiline {
		return dst
	}
	dst = append(dst, '\n')
	for range depth {
		dst = append(dst, s.Indent...)
	}
	return dst
}

func appendQuoted(dst []byte, s string, ascii bool) []byte {
	dst = append(dst, '"')
	start := 0
	for i := 0; i < len(s); {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' && (c < 0x7f || !ascii) {
			i++
			continue
		}
		dst = append(dst, s[start:i]...)
		r, size := utf8.DecodeRuneInString(s[i:])
		if k := strings.IndexByte("\"\\\b\f\n\r\t", c); k >= 0 {
			dst = append(dst, '\\', `"\bfnrt`[k])
		} else if r > 0xffff {
			high, low := utf16.EncodeRune(r)
			dst = appendUnit(appendUnit(dst, high), low)
		} else {
			dst = appendUnit(dst, r)
		}
		i += size
		start = i
	}
	return append(append(dst, s[start:]...), '"')
}

func appendUnit(dst []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	return append(dst, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}

// FormatFloat spells f as Python's json.dumps does: 2.0, 1e-07, 1e+16, Infinity.
func FormatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	s := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(s, ".") {
		s += ".0"
	}
	return s
}
