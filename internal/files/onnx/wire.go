package onnx

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// span is a part of the file, from start up to end.
type span struct{ start, end int }

// field is one field of a message: a number or, if it is delimited, a span.
type field struct {
	number    protowire.Number
	delimited bool
	value     uint64
	span
}

// parser keeps the first error, after which every message seems to be empty.
type parser struct {
	data     []byte
	consumed int
	err      error
}

func (p *parser) fail(at int, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("at byte %d, %s", at, fmt.Sprintf(format, args...))
	}
}

// advance moves the start of s past the n bytes that protowire has consumed, or records its error.
func (p *parser) advance(s *span, n int) {
	p.consumed++
	if p.consumed > maxNumbers {
		p.fail(s.start, "the graph has more than %d numbers", maxNumbers)
	}
	if n < 0 {
		p.fail(s.start, "a field is malformed: %v", protowire.ParseError(n))
	}
	s.start += max(n, 0)
}

// varint takes a number from the start of s.
func (p *parser) varint(s *span) uint64 {
	value, n := protowire.ConsumeVarint(p.data[s.start:s.end])
	p.advance(s, n)
	return value
}

// message yields the fields of s in order.
func (p *parser) message(s span) func(yield func(field) bool) {
	return func(yield func(field) bool) {
		for s.start < s.end && p.err == nil {
			number, kind, n := protowire.ConsumeTag(p.data[s.start:s.end])
			p.advance(&s, n)
			f := field{number: number}
			switch rest := p.data[s.start:s.end]; kind {
			case protowire.VarintType:
				f.value = p.varint(&s)
			case protowire.BytesType:
				content, n := protowire.ConsumeBytes(rest)
				p.advance(&s, n)
				f.delimited, f.span = true, span{s.start - len(content), s.start}
			default:
				p.advance(&s, protowire.ConsumeFieldValue(number, kind, rest))
			}
			if p.err != nil || !yield(f) {
				return
			}
		}
	}
}

func (p *parser) text(f field) string {
	if f.end-f.start > maxText {
		p.fail(f.start, "a name is longer than %d bytes", maxText)
		return ""
	}
	return string(p.data[f.start:f.end])
}
