package gguf

import (
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/idem-llm/idem/internal/files/weights"
)

// cursor reads a header. After the first error every read gives zero, so callers check once.
type cursor struct {
	data []byte
	at   int
	err  error
}

func (c *cursor) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// has reports whether n more bytes of header can be read, and fails if not.
func (c *cursor) has(n uint64) bool {
	switch {
	case c.err != nil:
	case n > uint64(MaxHeaderBytes-c.at):
		c.fail("the header claims more than the limit of %d bytes", MaxHeaderBytes)
	case n > uint64(len(c.data)-c.at):
		c.err = weights.Truncated("its header")
	}
	return c.err == nil
}

func (c *cursor) take(n uint64) []byte {
	if !c.has(n) {
		return nil
	}
	start := c.at
	c.at += int(n)
	return c.data[start:c.at]
}

func (c *cursor) uint32() uint32 {
	if b := c.take(4); b != nil {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

func (c *cursor) uint64() uint64 {
	if b := c.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// count reads how many items follow, each of which takes at least itemBytes.
func (c *cursor) count(items string, limit, itemBytes uint64) int {
	n := c.uint64()
	if n > limit {
		c.fail("the header claims %d %s; the limit is %d", n, items, limit)
	}
	if !c.has(n * itemBytes) {
		return 0
	}
	return int(n)
}

func (c *cursor) name() string {
	return string(c.take(uint64(c.count("bytes in a name", MaxNameBytes, 1))))
}

// value reads a type id and the value that follows it.
func (c *cursor) value() any {
	id := c.uint32()
	if id == arrayType {
		return c.array(c.uint32())
	}
	if id == stringType {
		return string(c.take(c.uint64()))
	}
	t := c.fixedType(id)
	if c.err != nil {
		return nil
	}
	value := reflect.New(t)
	c.decode(value.Interface(), uint64(t.Size()))
	return value.Elem().Interface()
}

func (c *cursor) array(id uint32) any {
	if id == stringType {
		return c.strings()
	}
	t := c.fixedType(id)
	if c.err != nil {
		return nil
	}
	n := c.count("array entries", MaxArrayLength, uint64(t.Size()))
	array := reflect.MakeSlice(reflect.SliceOf(t), n, n).Interface()
	c.decode(array, uint64(n)*uint64(t.Size()))
	return array
}

func (c *cursor) fixedType(id uint32) reflect.Type {
	switch {
	case id == arrayType:
		c.fail("arrays of arrays are not supported")
	case id >= uint32(len(valueTypes)):
		c.fail("unknown value type %d", id)
	default:
		return valueTypes[id]
	}
	return nil
}

func (c *cursor) decode(into any, size uint64) {
	if b := c.take(size); len(b) > 0 {
		_, c.err = binary.Decode(b, binary.LittleEndian, into)
	}
}

// strings copies a whole array at once and slices the copy, since a vocabulary has hundreds of
// thousands of entries.
func (c *cursor) strings() []string {
	const lengthBytes = 8
	n := c.count("array entries", MaxArrayLength, lengthBytes)
	start := c.at
	for range n {
		c.take(c.uint64())
	}
	if c.err != nil {
		return nil
	}
	raw := c.data[start:c.at]
	text, entries, end := string(raw), make([]string, n), 0
	for i := range entries {
		begin := end + lengthBytes
		end = begin + int(binary.LittleEndian.Uint64(raw[end:]))
		entries[i] = text[begin:end]
	}
	return entries
}
