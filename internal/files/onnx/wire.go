package onnx

import (
	"encoding/binary"
	"fmt"
)

// Protobuf's wire types, without the groups that ONNX never uses.
const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
	wireFixed32 = 5
)

// span is a part of the file, from start up to end.
type span struct{ start, end int }

// field is one field of a message: a number or, if it is delimited, a span.
type field struct {
	number    uint64
	delimited bool
	value     uint64
	span
}

// parser keeps the first error, after which every message seems to be empty.
type parser struct {
	data   []byte
	fields int
	err    error
}

func (p *parser) fail(at int, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("at byte %d, %s", at, fmt.Sprintf(format, args...))
	}
}

// varint takes a number from the start of s.
func (p *parser) varint(s *span) uint64 {
	if p.fields++; p.fields > maxNumbers {
		p.fail(s.start, "the graph has more than %d numbers", maxNumbers)
	}
	value, n := binary.Uvarint(p.data[s.start:s.end])
	if n <= 0 {
		p.fail(s.start, "a number is cut off or too large")
		return 0
	}
	s.start += n
	return value
}

func (p *parser) take(s *span, n uint64) span {
	if left := s.end - s.start; n > uint64(left) {
		p.fail(s.start, "a field of %d bytes lies in a message that has only %d more", n, left)
		return span{}
	}
	s.start += int(n)
	return span{s.start - int(n), s.start}
}

// message yields the fields of s in order.
func (p *parser) message(s span) func(yield func(field) bool) {
	return func(yield func(field) bool) {
		for s.start < s.end && p.err == nil {
			at := s.start
			key := p.varint(&s)
			f := field{number: key >> 3}
			switch wire := key & 7; {
			case f.number == 0:
				p.fail(at, "a field has the number 0")
			case wire == wireVarint:
				f.value = p.varint(&s)
			case wire == wireBytes:
				f.delimited, f.span = true, p.take(&s, p.varint(&s))
			case wire == wireFixed64:
				p.take(&s, 8)
			case wire == wireFixed32:
				p.take(&s, 4)
			default:
				p.fail(at, "a field has the wire type %d", wire)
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
