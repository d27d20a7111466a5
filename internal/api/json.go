package api

import (
	"bytes"
	"context"
	"math"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/base/quota"
	"github.com/idem-llm/idem/internal/base/textfile"
)

const (
	// MaxValues bounds the JSON values in a body, since two bytes of it can make a value of a hundred.
	MaxValues = 1 << 20
	// valueBytes is what a value takes in a list that grows, and again as a part of a message or a tool.
	valueBytes = 256
)

// Parse reads a request's body, and charges what that takes to the account in ctx. The fields share the
// body's bytes, which must not change.
func Parse(ctx context.Context, body []byte) (*Fields, error) {
	take := func(bytes int64) error { return quota.From(ctx).Take(ctx, bytes) }
	if !utf8.Valid(body) || bytes.HasPrefix(body, []byte("\uFEFF")) || bytes.IndexByte(body, 0) >= 0 {
		// Decoding copies, and UTF-16 may grow by half.
		err := take(3 * int64(len(body)))
		if err != nil {
			return nil, err
		}
		if body, err = textfile.Decode(body); err != nil {
			return nil, Invalid("", "the body is not valid JSON: %v", err)
		}
	}
	text := unsafe.String(unsafe.SliceData(body), len(body))
	// This counts inside strings too, because the arguments of calls are parsed out of those.
	if strings.Count(text, ",")+strings.Count(text, "[")+strings.Count(text, "{") > MaxValues {
		return nil, Invalid("", "the body has more than %d commas and opening brackets, which is the limit on JSON values", MaxValues)
	}
	if err := take(parsedBytes(text)); err != nil {
		return nil, err
	}
	v, err := jsonv.ParseFields(text)
	switch {
	case err != nil:
		return nil, Invalid("", "the body is not valid JSON: %s", strings.TrimPrefix(err.Error(), "invalid JSON: "))
	case v.Kind() != jsonv.Object:
		return nil, Invalid("", "the body must be a JSON object")
	}
	return (&reading{take: take}).open("", v), nil
}

// parseText reads the JSON in a field that is a string. The result is absent if there is none.
func (f *Fields) parseText(text string) jsonv.Value {
	if !f.Take(parsedBytes(text)) {
		return jsonv.Value{}
	}
	v, _ := jsonv.Parse(text)
	return v
}

// parsedBytes is what the values of a JSON text take beside it. Only a string with an escape is copied.
func parsedBytes(text string) (total int64) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case ',', '[', '{':
			total += valueBytes
		case '"':
			start, escaped := i, false
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					escaped = true
					i++
				}
			}
			if escaped {
				total += int64(i - start)
			}
		}
	}
	return total
}

// Size is about the length of a value's JSON.
func Size(v jsonv.Value) int64 {
	total := int64(len(v.Str()) + len(v.Number()) + len("false,"))
	for _, item := range v.Items() {
		total += Size(item)
	}
	for _, m := range v.Members() {
		total += int64(len(m.Key)) + Size(m.Value)
	}
	return total
}

// Missing reports whether a field was left out or null, which clients use alike.
func Missing(v jsonv.Value) bool { return v.Kind() == jsonv.Absent || v.Kind() == jsonv.Null }

// Whole returns a whole number. 7.0 is one, since many clients have only floats.
func Whole(v jsonv.Value) (int64, bool) {
	if v.Kind() != jsonv.Float {
		return v.Int()
	}
	f, _ := v.Float()
	return int64(f), f == math.Trunc(f) && math.Abs(f) <= 1<<53
}

// TokenID returns a number that may be the id of a token.
func TokenID(v jsonv.Value) (int32, bool) {
	id, ok := Whole(v)
	return int32(id), ok && id >= 0 && id <= math.MaxInt32
}

// Public returns v as the library takes it, without a copy.
func Public(v jsonv.Value) idem.JSON {
	j, _ := idem.NewJSON(v) // a parsed value cannot fail
	return j
}
