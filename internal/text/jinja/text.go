package jinja

import (
	"slices"
	"sort"
	"strings"
	"unicode"
)

// text is a string that remembers which of its bytes came from Input.Data. Joining and cutting keep that
// exact; any other change of a string with such bytes marks the whole result.
type text struct {
	s    string
	data []part
	// markup is Jinja's "safe" flag. With autoescape off its one effect is that + escapes the other operand.
	markup bool
}

// part is a stretch of a text that was made from Input.Data.
type part struct {
	Span
	origin
}

// origin is a half-open range of the strings of Input.Data, numbered as in Output.Shown.
type origin struct{ from, to int32 }

// with returns the least range that also holds those of the parts.
func (o origin) with(parts []part) origin {
	for _, p := range parts {
		if o.from == o.to {
			o = p.origin
		}
		o = origin{min(o.from, p.from), max(o.to, p.to)}
	}
	return o
}

func plain(s string) text { return text{s: s} }

func traced(s string, o origin) text {
	if s == "" || o.from == o.to {
		return plain(s)
	}
	return text{s: s, data: []part{{Span{0, len(s)}, o}}}
}

// spans joins the parts that touch.
func (t text) spans() (spans []Span) {
	for _, p := range t.data {
		if last := len(spans) - 1; last >= 0 && spans[last].End == p.Start {
			spans[last].End = p.End
		} else {
			spans = append(spans, p.Span)
		}
	}
	return spans
}

// shown counts the bytes that were made from each of the sources.
func (t text) shown(sources int) []int {
	counts := make([]int, sources+1) // at first, the differences between neighbours
	for _, p := range t.data {
		counts[p.from] += p.End - p.Start
		counts[p.to] -= p.End - p.Start
	}
	for i := range sources {
		counts[i+1] += counts[i]
	}
	return counts[:sources]
}

const maxSeparators = 32

// noteSeparator records that separator, which lies at t.s[at:], is taken out of t.
func (r *render) noteSeparator(t text, at int, separator string) {
	if len(r.separators) < maxSeparators && !slices.Contains(r.separators, separator) && len(t.cut(at, at+len(separator)).data) > 0 {
		r.separators = append(r.separators, separator)
	}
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
		out.data = append(out.data, part{Span{max(span.Start, start) - start, min(span.End, end) - start}, span.origin})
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
	r.step(len(t.data))
	out := traced(s, origin{}.with(t.data))
	out.markup = t.markup
	return out
}

// builder joins texts within the render's limits.
type builder struct {
	r    *render
	buf  strings.Builder
	data []part
}

const spanSize = 24

func (b *builder) write(t text) {
	offset := b.buf.Len()
	b.r.checkLength(offset + len(t.s))
	b.r.alloc(len(t.s)+spanSize*len(t.data), 1)
	if b.buf.Cap()-offset < len(t.s) {
		b.buf.Grow(len(t.s)) // doubles, where append would copy a long prompt many more times
	}
	b.buf.WriteString(t.s)
	for _, span := range t.data {
		if last := len(b.data) - 1; last >= 0 && b.data[last].End == offset+span.Start && b.data[last].origin == span.origin {
			b.data[last].End = offset + span.End
		} else {
			b.data = append(b.data, part{Span{offset + span.Start, offset + span.End}, span.origin})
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
