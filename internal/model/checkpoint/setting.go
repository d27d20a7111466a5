package checkpoint

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Bounds on what a file may claim. They are far above any real model, and keep products from overflowing.
const (
	MaxLayers  = 1 << 10
	MaxHeads   = 1 << 10
	MaxHeadDim = 1 << 12
	MaxTaps    = 1 << 6
	MaxWidth   = 1 << 22
	MaxContext = 1 << 26
	maxEntries = 1 << 12 // of a list of settings
)

// Setting is a key of a file, which may be absent or have keys below it. The file keeps the first error.
// A read that fails returns a value within the range asked for, so that its caller can go on to the end.
type Setting struct {
	*document
	name     string // with the keys above it, joined by dots
	value    any    // a float64, bool, string, list or map, or nil
	fallback any
	export   func(value any) // if set, it is told each number that is read
}

type document struct {
	path string
	find func(name string) any
	err  *error
}

// Key returns the setting of that name below s.
func (s Setting) Key(name string) Setting {
	if s.name != "" {
		name = s.name + "." + name
	}
	return Setting{document: s.document, name: name, value: plainValue(s.find(name))}
}

// Root returns the top of the file.
func (s Setting) Root() Setting { return Setting{document: s.document} }

// plainValue turns a number of any width into a float64.
func plainValue(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return float64(v.Int())
	case v.CanUint():
		return float64(v.Uint())
	case v.Kind() == reflect.Float32:
		// By way of its shortest decimal, so that a temperature of 0.6 is the same as in JSON.
		decimal, _ := strconv.ParseFloat(strconv.FormatFloat(v.Float(), 'g', -1, 32), 64)
		return decimal
	default:
		return value
	}
}

// Value returns what the file holds, or nil.
func (s Setting) Value() any { return s.value }

// Has reports whether the file has the key.
func (s Setting) Has() bool { return s.value != nil }

// Or returns a setting that reads as value if it is absent.
func (s Setting) Or(value any) Setting {
	s.fallback = plainValue(value)
	return s
}

// Else returns another setting if only that is present.
func (s Setting) Else(other Setting) Setting {
	if !s.Has() && other.Has() {
		s.name, s.value = other.name, other.value
	}
	return s
}

// Fail records an error whose words follow the key.
func (s Setting) Fail(format string, args ...any) {
	if *s.err == nil {
		*s.err = namedError{fmt.Errorf("%s: %s %s", s.path, s.name, fmt.Sprintf(format, args...))}
	}
}

// Refuse fails if any of the keys below s is present.
func (s Setting) Refuse(keys ...string) {
	for _, key := range keys {
		if s.Key(key).Has() {
			s.Key(key).Fail("is not supported")
		}
	}
}

// RefuseFlags fails if any of the keys below s is true.
func (s Setting) RefuseFlags(keys ...string) {
	for _, key := range keys {
		if s.Key(key).Or(false).Flag() {
			s.Key(key).Fail("is not supported")
		}
	}
}

func as[T any](s Setting, kind string) T {
	raw := s.value
	if raw == nil {
		raw = s.fallback
	}
	value, ok := raw.(T)
	if raw == nil {
		s.Fail("is missing")
	} else if !ok {
		s.Fail("must be %s", kind)
	}
	return value
}

func exported[T any](s Setting, value T) T {
	if s.export != nil {
		s.export(value)
	}
	return value
}

// Flag reads true or false.
func (s Setting) Flag() bool { return as[bool](s, "true or false") }

// Text reads a string.
func (s Setting) Text() string { return as[string](s, "text") }

// Texts reads a GGUF's list of strings.
func (s Setting) Texts() []string { return as[[]string](s, "a list of texts") }

// Object reads a JSON object, which is empty if it is absent.
func (s Setting) Object() map[string]any {
	return as[map[string]any](s.Or(map[string]any{}), "an object")
}

// Choice reads one of the options, and the first if the key is absent.
func (s Setting) Choice(options ...string) string {
	value := s.Or(options[0]).Text()
	if !slices.Contains(options, value) {
		s.Fail("%.60q is not supported (supported: %s)", value, strings.Join(options, ", "))
		return options[0]
	}
	return value
}

// Number reads one from low to high.
func (s Setting) Number(low, high float64) float64 {
	value := as[float64](s, "a number")
	switch {
	case value >= low && value <= high:
		return value
	case low == high:
		s.Fail("is %.10g, but must be %.10g", value, low)
	default:
		s.Fail("is %.10g, but must be from %.10g to %.10g", value, low, high)
	}
	return low
}

// Float is Number in the precision that a GGUF has.
func (s Setting) Float(low, high float64) float32 { return exported(s, float32(s.Number(low, high))) }

// Positive reads a factor.
func (s Setting) Positive() float32 { return s.Float(1e-6, 1e6) }

// Whole reads a whole number from low to high.
func (s Setting) Whole(low, high int) int {
	value := s.Number(float64(low), float64(high))
	if value != math.Trunc(value) {
		s.Fail("is %v, but must be a whole number", value)
	}
	return exported(s, int(value))
}

// Count reads a whole number from 1 to limit.
func (s Setting) Count(limit int) int { return s.Whole(1, limit) }

// Divisor reads a count that divides a total of some things.
func (s Setting) Divisor(total int, things string) int {
	n := s.Count(MaxWidth)
	if total%n != 0 {
		s.Fail("is %d, which does not divide the %d %s", n, total, things)
		return 1
	}
	return n
}

// Entries returns those of a list. A lone value is a list of one.
func (s Setting) Entries() []Setting {
	list := reflect.ValueOf(s.value)
	switch {
	case !s.Has():
		return nil
	case list.Kind() != reflect.Slice:
		return []Setting{s}
	case list.Len() > maxEntries:
		s.Fail("has more than %d entries", maxEntries)
	}
	entries := make([]Setting, min(list.Len(), maxEntries))
	for i := range entries {
		entries[i] = Setting{document: s.document, name: s.name, value: plainValue(list.Index(i).Interface()), fallback: s.fallback}
	}
	return entries
}

// PerLayer returns the entries of a list that has one for each layer, or nil if it is absent.
func (s Setting) PerLayer(layers int) []Setting {
	entries := s.Entries()
	if s.Has() && len(entries) != layers {
		s.Fail("has %d entries for %d layers", len(entries), layers)
		return nil
	}
	return entries
}

// EachLayer is PerLayer for a key whose lone value stands for every layer. It always gives that many entries.
func (s Setting) EachLayer(layers int) []Setting {
	if reflect.ValueOf(s.value).Kind() == reflect.Slice {
		if entries := s.PerLayer(layers); entries != nil {
			return entries
		}
	}
	return slices.Repeat([]Setting{s}, layers)
}

// Integers reads a GGUF's list of n whole numbers, which a float64 might round.
func (s Setting) Integers(n int) []int64 {
	values, list := make([]int64, n), reflect.ValueOf(s.value)
	ok := list.Kind() == reflect.Slice && list.Len() == n
	for i := 0; ok && i < n; i++ {
		switch v := list.Index(i); {
		case v.CanInt():
			values[i] = v.Int()
		case v.CanUint():
			values[i] = int64(v.Uint())
		default:
			ok = false
		}
	}
	if !ok {
		s.Fail("must list %d whole numbers", n)
	}
	return values
}

// IDs reads no, one or several numbers below a limit, such as tokens.
func (s Setting) IDs(limit int) (ids []int32) {
	for _, entry := range s.Entries() {
		ids = append(ids, int32(entry.Whole(0, limit-1)))
	}
	return ids
}
