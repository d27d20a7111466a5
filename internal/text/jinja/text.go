package jinja

import (
	"sort"
	"strings"
	"unicode"
)

// text is a string that remembers which of its bytes came from Input.Data. Joining and cutting keep that
// exact; any other change of a string with such bytes marks the whole result.
type text struct {
	s    string
	data []Span
	// markup is Jinja's "safe" flag. With autoescape off its one effect is that + escapes the other operand.
	markup bool
}

func plain(s string) text { return text{s: s} }

func traced(s string) text {
	if s == "" {
		return text{}
	}
	return text{s: s, data: []Span{{0, len(s)}}}
}

// cut returns the bytes from start to end.
func (t text) cut(start, end int) text {
	if end-start == len(t.s) {
		return t
	}
	out := text{s: t.s[start:end], markup: t.markup}
	first := sort.Search(len(t.data), func(i int) bool { return t.data[i].End > start })
	for _, span := range t.data[first:] {
		if span.Start >= end || start == end {
			break
		}
		out.data = append(out.data, Span{max(span.Start, start) - start, min(span.End, end) - start})
	}
	return out
}

// chargeCuts charges for the spans that the pieces of t copy.
func (r *render) chargeCuts(t text) { r.alloc(len(t.data), spanSize) }

// derive returns s, which was computed from t.
func (r *render) derive(t text, s string) text {
	r.checkLength(len(s))
	r.alloc(len(s), 1)
	r.scan(t.s)
	out := plain(s)
	if len(t.data) > 0 {
		out = traced(s)
	}
	out.markup = t.markup
	return out
}

// builder joins texts within the render's limits.
type builder struct {
	r    *render
	buf  strings.Builder
	data []Span
}

const spanSize = 16

func (b *builder) write(t text) {
	offset := b.buf.Len()
	b.r.checkLength(offset + len(t.s))
	b.r.alloc(len(t.s)+spanSize*len(t.data), 1)
	if b.buf.Cap()-offset < len(t.s) {
		b.buf.Grow(len(t.s)) // doubles, where append would copy a long prompt many more times
	}
	b.buf.WriteString(t.s)
	for _, span := range t.data {
		if last := len(b.data) - 1; last >= 0 && b.data[last].End == offset+span.Start {
			b.data[last].End = offset + span.End
		} else {
			b.data = append(b.data, Span{offset + span.Start, offset + span.End})
		}
	}
}

func (b *builder) writeString(s string) { b.write(plain(s)) }

func (b *builder) text() text { return text{s: b.buf.String(), data: b.data} }

func (r *render) concat(x, y text) text {
	b := builder{r: r}
	r.checkLength(len(x.s) + len(y.s))
	b.buf.Grow(len(x.s) + len(y.s))
	b.write(x)
	b.write(y)
	return b.text()
}

var htmlEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "'", "&#39;", `"`, "&#34;")

func (r *render) escapeHTML(t text) text {
	if !t.markup {
		t = r.derive(t, htmlEscaper.Replace(t.s))
		t.markup = true
	}
	return t
}

// isSpace is Python's str.isspace, which counts four separators that Go does not.
func isSpace(c rune) bool { return unicode.IsSpace(c) || c >= 0x1c && c <= 0x1f }
