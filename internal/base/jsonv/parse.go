package jsonv

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxDepth is the deepest nesting of arrays and objects that Parse accepts.
const MaxDepth = 128

// indexFrom is the object size from which repeated keys are found by a map instead of a scan.
const indexFrom = 16

// Parse reads exactly one JSON value. A repeated key keeps its first place and its last value, as in
// Python. Invalid UTF-8 and lone surrogates become U+FFFD, as in encoding/json.
func Parse(text string) (Value, error) { return parse(text, 0) }

// ParseFields is Parse for an object such as a request, each of whose fields may be MaxDepth deep.
func ParseFields(text string) (Value, error) { return parse(text, -1) }

func parse(text string, depth int) (Value, error) {
	p := parser{src: text}
	v, err := p.value(depth)
	if err != nil {
		return Value{}, err
	}
	p.skipSpace()
	if p.pos < len(p.src) {
		return Value{}, p.expected("the end")
	}
	return v, nil
}

type parser struct {
	src string
	pos int
}

func (p *parser) expected(what string) error {
	if p.pos >= len(p.src) {
		return fmt.Errorf("invalid JSON: expected %s at byte %d, found the end", what, p.pos)
	}
	return fmt.Errorf("invalid JSON: expected %s at byte %d, found %q", what, p.pos, p.src[p.pos:p.pos+1])
}

func (p *parser) skipSpace() {
	for p.take(" ") || p.take("\n") || p.take("\t") || p.take("\r") {
	}
}

func (p *parser) take(s string) bool {
	if !strings.HasPrefix(p.src[p.pos:], s) {
		return false
	}
	p.pos += len(s)
	return true
}

func (p *parser) value(depth int) (Value, error) {
	p.skipSpace()
	switch {
	case p.take(`"`):
		s, err := p.stringBody()
		return NewString(s), err
	case p.take("{"):
		return p.object(depth + 1)
	case p.take("["):
		return p.array(depth + 1)
	case p.take("true"):
		return NewBool(true), nil
	case p.take("false"):
		return NewBool(false), nil
	case p.take("null"):
		return NewNull(), nil
	}
	return p.number()
}

// elements calls read for each comma-separated element up to closer.
func (p *parser) elements(depth int, closer string, read func() error) error {
	if depth > MaxDepth {
		return fmt.Errorf("JSON is nested more than %d levels deep", MaxDepth)
	}
	p.skipSpace()
	if p.take(closer) {
		return nil
	}
	for {
		if err := read(); err != nil {
			return err
		}
		p.skipSpace()
		if p.take(closer) {
			return nil
		}
		if !p.take(",") {
			return p.expected("a comma or " + closer)
		}
	}
}

func (p *parser) array(depth int) (Value, error) {
	var items []Value
	err := p.elements(depth, "]", func() error {
		item, err := p.value(depth)
		items = append(items, item)
		return err
	})
	return NewArray(items...), err
}

func (p *parser) object(depth int) (Value, error) {
	var set memberSet
	err := p.elements(depth, "}", func() error {
		p.skipSpace()
		if !p.take(`"`) {
			return p.expected("a key")
		}
		key, err := p.stringBody()
		if err != nil {
			return err
		}
		p.skipSpace()
		if !p.take(":") {
			return p.expected("a colon")
		}
		v, err := p.value(depth)
		set.put(key, v)
		return err
	})
	return NewObject(set.members...), err
}

type memberSet struct {
	members []Member
	index   map[string]int
}

func (s *memberSet) put(key string, v Value) {
	if len(s.members) < indexFrom {
		for i := range s.members {
			if s.members[i].Key == key {
				s.members[i].Value = v
				return
			}
		}
		s.members = append(s.members, Member{key, v})
		return
	}
	if s.index == nil {
		s.index = map[string]int{}
		for i, m := range s.members {
			s.index[m.Key] = i
		}
	}
	if i, ok := s.index[key]; ok {
		s.members[i].Value = v
		return
	}
	s.index[key] = len(s.members)
	s.members = append(s.members, Member{key, v})
}

func (p *parser) digits() bool {
	start := p.pos
	for p.pos < len(p.src) && p.src[p.pos]-'0' <= 9 {
		p.pos++
	}
	return p.pos > start
}

func (p *parser) number() (Value, error) {
	start, kind := p.pos, Int
	p.take("-")
	if !p.take("0") && !p.digits() {
		return Value{}, p.expected("a value")
	}
	if p.take(".") {
		kind = Float
		if !p.digits() {
			return Value{}, p.expected("a digit")
		}
	}
	if p.take("e") || p.take("E") {
		_ = p.take("+") || p.take("-")
		kind = Float
		if !p.digits() {
			return Value{}, p.expected("a digit")
		}
	}
	return Value{kind: kind, text: p.src[start:p.pos]}, nil
}

// stringBody reads from after the opening quote to after the closing one.
func (p *parser) stringBody() (string, error) {
	var decoded strings.Builder // stays empty, and the source is shared, until an escape is met
	for start := p.pos; p.pos < len(p.src); {
		switch c := p.src[p.pos]; {
		case c == '"':
			s := p.src[start:p.pos]
			p.pos++
			if decoded.Len() > 0 {
				decoded.WriteString(s)
				s = decoded.String()
			}
			if !utf8.ValidString(s) {
				s = string([]rune(s))
			}
			return s, nil
		case c == '\\':
			if decoded.Len() == 0 {
				decoded.Grow(p.closingQuote() - start) // so that a long text is copied once
			}
			decoded.WriteString(p.src[start:p.pos])
			p.pos++
			r, ok := p.escape()
			if !ok {
				return "", p.expected("an escape")
			}
			decoded.WriteRune(r)
			start = p.pos
		case c < ' ':
			return "", p.expected("an escape for the control character")
		default:
			p.pos++
		}
	}
	return "", p.expected("a closing quote")
}

// closingQuote returns about where the string that is being read ends.
func (p *parser) closingQuote() int {
	end := p.pos
	for ; end < len(p.src) && p.src[end] != '"'; end++ {
		if p.src[end] == '\\' {
			end++
		}
	}
	return end
}

func (p *parser) escape() (rune, bool) {
	if p.take("u") {
		r, ok := p.hex4()
		if ok && utf16.IsSurrogate(r) {
			back := p.pos
			if p.take(`\u`) {
				low, _ := p.hex4()
				if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
					return pair, true
				}
			}
			p.pos, r = back, utf8.RuneError
		}
		return r, ok
	}
	if p.pos < len(p.src) {
		if i := strings.IndexByte(`"\/bfnrt`, p.src[p.pos]); i >= 0 {
			p.pos++
			return rune("\"\\/\b\f\n\r\t"[i]), true
		}
	}
	return 0, false
}

func (p *parser) hex4() (rune, bool) {
	if p.pos+4 > len(p.src) {
		return 0, false
	}
	n, err := strconv.ParseUint(p.src[p.pos:p.pos+4], 16, 16)
	if err != nil {
		return 0, false
	}
	p.pos += 4
	return rune(n), true
}
