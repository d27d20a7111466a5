package jinja

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

type stringMethod func(r *render, t text, a args) value

var stringMethods = map[string]stringMethod{
	"strip":        stripper(true, true),
	"lstrip":       stripper(true, false),
	"rstrip":       stripper(false, true),
	"startswith":   affixTest(strings.HasPrefix),
	"endswith":     affixTest(strings.HasSuffix),
	"upper":        recaser(upper),
	"lower":        recaser(lower),
	"capitalize":   recaser(capitalize),
	"title":        recaser(func(s string) string { return titleWords(s, func(c rune) bool { return !isCased(c) }) }),
	"find":         finder(strings.Index),
	"rfind":        finder(strings.LastIndex),
	"isdigit":      classTest(unicode.IsDigit),
	"isalpha":      classTest(unicode.IsLetter),
	"isspace":      classTest(isSpace),
	"split":        splitter(false),
	"rsplit":       splitter(true),
	"replace":      replace,
	"format":       braceFormat,
	"removeprefix": removePrefix,
	"removesuffix": removeSuffix,
	"splitlines": func(r *render, t text, a args) value {
		a.bind(r)
		return r.splitLines(t)
	},
	"join": func(r *render, t text, a args) value {
		return r.join(r.elements(a.bind(r, "items")[0]), t)
	},
	"count": func(r *render, t text, a args) value {
		return strings.Count(t.s, r.soleText(t, a))
	},
}

// soleText returns the one string argument of a method that reads all of t.
func (r *render) soleText(t text, a args) string {
	r.scan(t.s)
	return r.needText(a.bind(r, "text")[0]).s
}

func stripper(left, right bool) stringMethod {
	return func(r *render, t text, a args) value {
		drop, cost := isSpace, 1
		if chars := a.bind(r, "chars")[0]; given(chars) {
			set := r.needText(chars).s
			drop, cost = func(c rune) bool { return strings.ContainsRune(set, c) }, 1+len(set)/16
		}
		charged := func(c rune) bool { r.step(cost); return drop(c) }
		start, end := 0, len(t.s)
		if left {
			start = end - len(strings.TrimLeftFunc(t.s, charged))
		}
		if right {
			end = start + len(strings.TrimRightFunc(t.s[start:], charged))
		}
		r.chargeCuts(t)
		return t.cut(start, end)
	}
}

func removePrefix(r *render, t text, a args) value {
	r.chargeCuts(t)
	return t.cut(len(t.s)-len(strings.TrimPrefix(t.s, r.soleText(t, a))), len(t.s))
}

func removeSuffix(r *render, t text, a args) value {
	r.chargeCuts(t)
	return t.cut(0, len(strings.TrimSuffix(t.s, r.soleText(t, a))))
}

func affixTest(has func(s, affix string) bool) stringMethod {
	return func(r *render, t text, a args) value {
		options := a.bind(r, "affix")
		if l, ok := options[0].(*list); ok {
			options = l.items
		}
		return slices.ContainsFunc(options, func(option value) bool {
			affix := r.needText(option).s
			r.step(1 + len(affix)/64)
			return has(t.s, affix)
		})
	}
}

func classTest(member func(rune) bool) stringMethod {
	return func(r *render, t text, _ args) value {
		r.scan(t.s)
		return t.s != "" && strings.TrimLeftFunc(t.s, member) == ""
	}
}

func finder(index func(s, part string) int) stringMethod {
	return func(r *render, t text, a args) value {
		at := index(t.s, r.soleText(t, a))
		if at < 0 {
			return -1
		}
		return utf8.RuneCountInString(t.s[:at])
	}
}

func recaser(change func(string) string) stringMethod {
	return func(r *render, t text, _ args) value {
		r.step(len(t.s))
		return r.derive(t, change(t.s))
	}
}

func upper(s string) string { return cases.Upper(language.Und).String(s) }
func lower(s string) string { return cases.Lower(language.Und).String(s) }

func isCased(c rune) bool { return unicode.IsUpper(c) || unicode.IsLower(c) || unicode.IsTitle(c) }

func capitalize(s string) string { return titleWords(s, func(rune) bool { return false }) }

// titleWords raises the first letter, and each one after a separator, and lowers the others.
func titleWords(s string, separates func(rune) bool) string {
	first := true
	return strings.Map(func(c rune) rune {
		change := unicode.ToLower
		if first {
			change = unicode.ToTitle
		}
		first = separates(c)
		return change(c)
	}, s)
}

func (r *render) join(items []value, separator text) text {
	b := builder{r: r}
	r.step(len(items))
	for i, item := range items {
		if i > 0 {
			b.write(separator)
		}
		b.write(r.str(item))
	}
	return b.text()
}

func (r *render) optionalCount(v value) int {
	if !given(v) {
		return -1
	}
	return r.needInt(v)
}

func replace(r *render, t text, a args) value {
	p := a.bind(r, "old", "new", "count")
	old, with, count := r.needText(p[0]).s, r.needText(p[1]), r.optionalCount(p[2])
	r.scan(t.s)
	if t.markup {
		with = r.escapeHTML(with)
	}
	b := builder{r: r}
	copied := 0
	for from := 0; count != 0 && from <= len(t.s); count-- {
		at := strings.Index(t.s[from:], old)
		if at < 0 {
			break
		}
		r.step(1)
		r.noteSeparator(t, from+at, old)
		b.write(t.cut(copied, from+at))
		b.write(with)
		copied = from + at + len(old)
		from = copied
		if old == "" {
			_, size := utf8.DecodeRuneInString(t.s[from:])
			from += max(size, 1)
		}
	}
	b.write(t.cut(copied, len(t.s)))
	out := b.text()
	out.markup = t.markup
	return out
}

func splitter(fromRight bool) stringMethod {
	return func(r *render, t text, a args) value {
		p := a.bind(r, "sep", "maxsplit")
		r.scan(t.s)
		r.chargeCuts(t)
		s := splitting{fromRight: fromRight, end: len(t.s), of: t}
		if given(p[0]) {
			s.separator = r.needText(p[0]).s
			if s.separator == "" {
				panic(r.errorf("the separator to split at is empty"))
			}
		}
		out := &list{}
		for count := r.optionalCount(p[1]); s.more(); count-- {
			r.push(out, s.next(r, count == 0))
		}
		if fromRight {
			slices.Reverse(out.items)
		}
		return out
	}
}

// splitting takes pieces off one end of a text. An empty separator means runs of white space.
type splitting struct {
	of         text
	start, end int
	separator  string
	fromRight  bool
	done       bool
}

func (s *splitting) more() bool {
	if s.done || s.separator != "" {
		return !s.done
	}
	if rest := s.of.s[s.start:s.end]; s.fromRight {
		s.end = s.start + len(strings.TrimRightFunc(rest, isSpace))
	} else {
		s.start = s.end - len(strings.TrimLeftFunc(rest, isSpace))
	}
	return s.start < s.end
}

func (s *splitting) next(r *render, takeAll bool) text {
	start, end := s.start, s.end
	at, width := s.findSeparator(s.of.s[start:end])
	if at >= 0 && !takeAll {
		r.noteSeparator(s.of, start+at, s.of.s[start+at:start+at+width])
	}
	switch {
	case takeAll || at < 0:
		s.done = true
	case s.fromRight:
		s.end = start + at
		start += at + width
	default:
		end = start + at
		s.start = end + width
	}
	return s.of.cut(start, end)
}

func (s *splitting) findSeparator(rest string) (at, width int) {
	switch {
	case s.separator != "" && s.fromRight:
		return strings.LastIndex(rest, s.separator), len(s.separator)
	case s.separator != "":
		return strings.Index(rest, s.separator), len(s.separator)
	case s.fromRight:
		at = strings.LastIndexFunc(rest, isSpace)
	default:
		at = strings.IndexFunc(rest, isSpace)
	}
	_, width = utf8.DecodeRuneInString(rest[max(at, 0):])
	return at, width
}

func (r *render) splitLines(t text) *list {
	r.scan(t.s)
	r.chargeCuts(t)
	lines := &list{}
	for start := 0; start < len(t.s); {
		n := strings.IndexAny(t.s[start:], "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if n < 0 {
			n = len(t.s) - start
		}
		r.push(lines, t.cut(start, start+n))
		_, width := utf8.DecodeRuneInString(t.s[start+n:])
		if strings.HasPrefix(t.s[start+n:], "\r\n") {
			width = 2
		}
		start += n + width
	}
	return lines
}
