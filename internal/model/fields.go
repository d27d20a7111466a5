package model

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
)

// fields reads a file's settings and keeps the first error. A read that fails returns a value within
// the range asked for, so that its caller can go on to the end and check once.
type fields struct {
	file string
	// find returns a float64, bool, string, list or map, or nil for a key that is absent.
	find     func(key string) any
	prefix   string
	fallback any // stands in for an absent key
	err      *error
}

// under returns the fields whose keys begin with name and a dot.
func (f fields) under(name string) fields {
	f.prefix += name + "."
	return f
}

// or returns fields in which an absent key reads as value.
func (f fields) or(value any) fields {
	if n, ok := value.(int); ok {
		value = float64(n)
	}
	f.fallback = value
	return f
}

func (f fields) has(key string) bool { return f.find(f.prefix+key) != nil }

func (f fields) fail(key, format string, args ...any) {
	if *f.err == nil {
		*f.err = fmt.Errorf("%s: %s%s %s", f.file, f.prefix, key, fmt.Sprintf(format, args...))
	}
}

// refuse fails if any of the keys is present.
func (f fields) refuse(keys ...string) {
	for _, key := range keys {
		if f.has(key) {
			f.fail(key, "is not supported")
		}
	}
}

// refuseFlags fails if any of the keys is true.
func (f fields) refuseFlags(keys ...string) {
	for _, key := range keys {
		if f.or(false).flag(key) {
			f.fail(key, "is not supported")
		}
	}
}

func field[T any](f fields, key, kind string) T {
	raw := f.find(f.prefix + key)
	if raw == nil {
		raw = f.fallback
	}
	value, ok := raw.(T)
	if raw == nil {
		f.fail(key, "is missing")
	} else if !ok {
		f.fail(key, "must be %s", kind)
	}
	return value
}

func (f fields) flag(key string) bool { return field[bool](f, key, "true or false") }

func (f fields) text(key string) string { return field[string](f, key, "text") }

func (f fields) object(key string) map[string]any { return field[map[string]any](f, key, "an object") }

// choice returns one of the options, and the first if the key is absent.
func (f fields) choice(key string, options ...string) string {
	value := f.or(options[0]).text(key)
	for _, option := range options {
		if value == option {
			return value
		}
	}
	f.fail(key, "%.60q is not supported (supported: %s)", value, strings.Join(options, ", "))
	return options[0]
}

func (f fields) number(key string, low, high float64) float64 {
	value := field[float64](f, key, "a number")
	switch {
	case value >= low && value <= high:
		return value
	case low == high:
		f.fail(key, "is %.10g, but must be %.10g", value, low)
	default:
		f.fail(key, "is %.10g, but must be from %.10g to %.10g", value, low, high)
	}
	return low
}

func (f fields) whole(key string, low, high int) int {
	value := f.number(key, float64(low), float64(high))
	if value != math.Trunc(value) {
		f.fail(key, "is %v, but must be a whole number", value)
	}
	return int(value)
}

func (f fields) count(key string, limit int) int { return f.whole(key, 1, limit) }

// divisor returns a count that divides total.
func (f fields) divisor(key string, total int, of string) int {
	n := f.count(key, maxWidth)
	if total%n != 0 {
		f.fail(key, "is %d, which does not divide the %d %s", n, total, of)
		return 1
	}
	return n
}

func (f fields) epsilon(key string) float32 { return float32(f.number(key, 1e-30, 1)) }

func (f fields) theta(key string) float32 { return float32(f.number(key, 2, 1e15)) }

func (f fields) stretch(key string) float32 { return float32(f.number(key, 1, 1e6)) }

func (f fields) positive(key string) float32 { return float32(f.number(key, 1e-6, 1e6)) }

// entries returns fields in which key reads as each entry of its list. A lone value is a list of one.
func (f fields) entries(key string) []fields {
	raw := f.find(f.prefix + key)
	if raw == nil {
		return nil
	}
	list := reflect.ValueOf(raw)
	if list.Kind() != reflect.Slice {
		return []fields{f}
	}
	entries := slices.Repeat([]fields{f}, min(list.Len(), maxEntries))
	if list.Len() > maxEntries {
		f.fail(key, "has more than %d entries", maxEntries)
	}
	for i := range entries {
		entries[i].find = func(string) any { return plainValue(list.Index(i).Interface()) }
	}
	return entries
}

// perLayer returns the entries of a list that has one for each layer, or nil if it is absent.
func (f fields) perLayer(key string, layers int) []fields {
	entries := f.entries(key)
	if f.has(key) && len(entries) != layers {
		f.fail(key, "has %d entries for %d layers", len(entries), layers)
		return nil
	}
	return entries
}

// eachLayer is perLayer for a key whose lone value stands for every layer. It always gives that many entries.
func (f fields) eachLayer(key string, layers int) []fields {
	if reflect.ValueOf(f.find(f.prefix+key)).Kind() == reflect.Slice {
		if entries := f.perLayer(key, layers); entries != nil {
			return entries
		}
	}
	return slices.Repeat([]fields{f}, layers)
}

// integers returns a GGUF's list of n whole numbers, which a float64 might round.
func (f fields) integers(key string, n int) []int64 {
	values, list := make([]int64, n), reflect.ValueOf(f.find(f.prefix+key))
	ok := list.Kind() == reflect.Slice && list.Len() == n
	for i := 0; ok && i < n; i++ {
		if v := list.Index(i); v.CanInt() {
			values[i] = v.Int()
		} else if ok = v.CanUint(); ok {
			values[i] = int64(v.Uint())
		}
	}
	if !ok {
		f.fail(key, "must list %d whole numbers", n)
	}
	return values
}

// tokens returns the ids of a key that is absent, one id or a list of them.
func (f fields) tokens(key string, vocab int) []int32 {
	var ids []int32
	for _, entry := range f.entries(key) {
		ids = append(ids, int32(entry.whole(key, 0, vocab-1)))
	}
	return ids
}
