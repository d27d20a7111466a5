package tokenizer

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// scanner walks a tokenizer.json. The vocabulary and merges are nearly all of
// the file, and encoding/json is slow on them; the small parts
// are handed to it. After an error every method does nothing.
type scanner struct {
	text string
	at   int
	err  error
}

func (s *scanner) fail(expected string) {
	if s.err == nil {
		s.err = fmt.Errorf("expected %s at byte %d", expected, s.at)
	}
}

// limit refuses one more item in a full list, before the list takes many times the file's size.
func (s *scanner) limit(have, most int, items string) {
	if have == most {
		s.fail(fmt.Sprintf("no more than %d %s", most, items))
	}
}

// peek skips white space and returns the next byte, or zero.
func (s *scanner) peek() byte {
	for ; s.err == nil && s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.take(c) {
		s.fail(strconv.QuoteRune(rune(c)))
	}
}

// list calls item to read each comma-separated item between two brackets.
func (s *scanner) list(open, end byte, item func()) {
	if s.expect(open); s.take(end) {
		return
	}
	for item(); s.take(','); {
		item()
	}
	s.expect(end)
}

// object calls value to read what follows each key.
func (s *scanner) object(value func(key string)) {
	s.list('{', '}', func() {
		key := s.string()
		s.expect(':')
		value(key)
	})
}

func (s *scanner) string() string {
	s.expect('"')
	start, escaped := s.at, false
	for at := start; s.err == nil && at < len(s.text); at++ {
		switch s.text[at] {
		case '\\':
			escaped = true
			at++
		case '"':
			s.at = at + 1
			if !escaped {
				return s.text[start:at]
			}
			var text string
			s.err = json.Unmarshal([]byte(s.text[start-1:s.at]), &text)
			return text
		}
	}
	s.fail("the end of a string")
	return ""
}

func (s *scanner) tokenID() int {
	s.peek()
	start := s.at
	for s.at < len(s.text) && s.text[s.at]-'0' <= 9 {
		s.at++
	}
	id, err := strconv.Atoi(s.text[start:s.at])
	if err != nil || id >= maxTokens {
		s.fail("a token id below " + strconv.Itoa(maxTokens))
	}
	return id
}

// decode reads any value into v.
func (s *scanner) decode(v any) {
	if s.err == nil {
		decoder := json.NewDecoder(strings.NewReader(s.text[s.at:]))
		s.err = decoder.Decode(v)
		s.at += int(decoder.InputOffset())
	}
}
