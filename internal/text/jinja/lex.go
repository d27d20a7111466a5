package jinja

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokEOF tokenKind = iota
	tokData
	tokPrint // {{
	tokBlock // {%
	tokEnd   // }} or %}
	tokName
	tokString
	tokNumber
	tokOp
)

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	rawOpen  = regexp.MustCompile(`^\s*raw\s*(-%}\s*|%})`)
	rawClose = regexp.MustCompile(`{%([-+]?)\s*endraw\s*(\+%}|-%}\s*|%}\n?)`)
	number   = regexp.MustCompile(`^\d+(_\d+)*(\.\d+(_\d+)*)?([eE][-+]?\d+)?`)
	integer  = regexp.MustCompile(`^\d+`)
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

type lexer struct {
	src    string
	pos    int
	line   int
	tokens []token
}

func lex(source string) []token {
	l := lexer{src: strings.TrimSuffix(newlines.Replace(source), "\n"), line: 1}
	for l.pos < len(l.src) {
		at := findTag(l.rest())
		if at < 0 {
			l.data(len(l.rest()), "+")
			break
		}
		l.tag(at)
	}
	l.emit(tokEOF, "")
	return l.tokens
}

func findTag(s string) int {
	for i := 0; i+1 < len(s); i++ {
		if s[i] == '{' && strings.IndexByte("{%#", s[i+1]) >= 0 {
			return i
		}
	}
	return -1
}

func (l *lexer) rest() string { return l.src[l.pos:] }

func (l *lexer) advance(n int) {
	l.line += strings.Count(l.rest()[:n], "\n")
	l.pos += n
}

func (l *lexer) take(s string) bool {
	found := strings.HasPrefix(l.rest(), s)
	if found {
		l.advance(len(s))
	}
	return found
}

func (l *lexer) skipSpace() {
	l.advance(len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isSpace)))
}

func (l *lexer) emit(kind tokenKind, text string) {
	l.tokens = append(l.tokens, token{kind, text, l.line})
}

// data emits the next n bytes. The sign of the tag after them decides their trailing white space:
// "-" drops it, "+" keeps it, and none drops only the tag's indentation.
func (l *lexer) data(n int, sign string) {
	s := l.rest()[:n]
	switch sign {
	case "-":
		s = strings.TrimRightFunc(s, isSpace)
	case "":
		lineStart := strings.LastIndexByte(s, '\n') + 1
		startsLine := lineStart > 0 || l.pos == 0 || l.src[l.pos-1] == '\n'
		if startsLine && strings.TrimFunc(s[lineStart:], isSpace) == "" {
			s = s[:lineStart]
		}
	}
	if s != "" {
		l.emit(tokData, s)
	}
	l.advance(n)
}

// tag lexes the at bytes of data before a tag, and the tag.
func (l *lexer) tag(at int) {
	kind, sign := l.rest()[at+1], ""
	if after := l.rest()[at+2:]; after != "" && (after[0] == '-' || after[0] == '+') {
		sign = after[:1]
	}
	if kind == '{' && sign == "" {
		l.data(at, "+")
	} else {
		l.data(at, sign)
	}
	l.advance(2 + len(sign))
	switch {
	case kind == '#':
		l.comment()
	case kind == '{':
		l.emit(tokPrint, "{{")
		l.code("}}")
	case rawOpen.MatchString(l.rest()):
		l.raw()
	default:
		l.emit(tokBlock, "{%")
		l.code("%}")
	}
}

func (l *lexer) comment() {
	end := strings.Index(l.rest(), "#}")
	if end < 0 {
		panic(failAt(l.line, "a comment is never closed"))
	}
	l.advance(max(end-1, 0))
	if !l.closeTag("#}") {
		l.advance(1)
		l.closeTag("#}")
	}
}

func (l *lexer) raw() {
	l.advance(len(rawOpen.FindString(l.rest())))
	m := rawClose.FindStringSubmatchIndex(l.rest())
	if m == nil {
		panic(failAt(l.line, "a raw block is never closed"))
	}
	l.data(m[0], l.rest()[m[2]:m[3]])
	l.advance(m[1] - m[0])
}

// closeTag consumes a tag's end, if it is next, and the white space that goes with it.
func (l *lexer) closeTag(closer string) bool {
	switch {
	case l.take("-" + closer):
		l.skipSpace()
	case closer == "}}":
		return l.take(closer)
	case l.take(closer):
		l.take("\n")
	default:
		return l.take("+" + closer)
	}
	return true
}

func (l *lexer) code(closer string) {
	for braces := 0; ; {
		l.skipSpace()
		if line := l.line; braces == 0 && l.closeTag(closer) {
			l.tokens = append(l.tokens, token{tokEnd, closer, line})
			return
		}
		switch c, _ := utf8.DecodeRuneInString(l.rest()); {
		case l.rest() == "":
			panic(failAt(l.line, "expected %q, found the end of the template", closer))
		case c == '"' || c == '\'':
			l.stringLiteral(byte(c))
		case c >= '0' && c <= '9' && l.src[l.pos-1] == '.':
			l.word(tokNumber, len(integer.FindString(l.rest())))
		case c >= '0' && c <= '9':
			l.word(tokNumber, len(number.FindString(l.rest())))
		case isNameRune(c):
			l.name()
		case c == '{':
			braces++
			l.word(tokOp, 1)
		case c == '}':
			braces--
			l.word(tokOp, 1)
		default:
			l.operator(c)
		}
	}
}

func isNameRune(c rune) bool { return c == '_' || unicode.IsLetter(c) || unicode.IsDigit(c) }

func (l *lexer) name() {
	n := len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isNameRune))
	if n > maxName {
		panic(failAt(l.line, "%w: a name of more than %d bytes", ErrLimit, maxName))
	}
	l.word(tokName, n)
}

func (l *lexer) word(kind tokenKind, n int) {
	l.emit(kind, l.rest()[:n])
	l.advance(n)
}

func (l *lexer) operator(c rune) {
	for _, op := range [...]string{"//", "**", "==", "!=", "<=", ">="} {
		if strings.HasPrefix(l.rest(), op) {
			l.word(tokOp, 2)
			return
		}
	}
	if !strings.ContainsRune("+-*/%~[]()<>=.:|,", c) {
		panic(failAt(l.line, "unexpected character %q", c))
	}
	l.word(tokOp, 1)
}

func (l *lexer) stringLiteral(quote byte) {
	var b strings.Builder
	for s := l.rest()[1:]; s != ""; {
		switch {
		case s[0] == quote:
			l.emit(tokString, b.String())
			l.advance(len(l.rest()) - len(s) + 1)
			return
		case s[0] == '\\' && len(s) > 1:
			s = l.escape(&b, s)
		default:
			b.WriteByte(s[0])
			s = s[1:]
		}
	}
	panic(failAt(l.line, "a string is never closed"))
}

// escape decodes the Python escape that starts s, and returns what follows it.
func (l *lexer) escape(b *strings.Builder, s string) string {
	switch c := s[1]; {
	case c == '\n':
		return s[2:]
	case c == '\'' || c == '"':
		b.WriteByte(c)
		return s[2:]
	case c >= '0' && c <= '7':
		digits := s[1:min(len(s), 4)]
		digits = digits[:len(digits)-len(strings.TrimLeft(digits, "01234567"))]
		code, _ := strconv.ParseInt(digits, 8, 32)
		b.WriteRune(rune(code))
		return s[1+len(digits):]
	case strings.IndexByte(`abfnrtv\xuUN`, c) >= 0:
		code, _, tail, err := strconv.UnquoteChar(s, 0)
		if err != nil {
			panic(failAt(l.line, `unsupported \%c escape in a string`, c))
		}
		b.WriteRune(code)
		return tail
	}
	b.WriteByte('\\')
	return s[1:]
}
