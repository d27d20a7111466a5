package gguf

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// ErrNoKey is wrapped by the getters of Metadata when a key is absent.
var ErrNoKey = errors.New("is missing")

// Metadata is an ordered set of keys. A value is a string, a bool, a float32, a float64, an integer
// of a stated width, or a slice of one of those. The zero Metadata is empty and ready for Set.
// Values stay valid after their file is closed; slices are shared and must not be changed.
type Metadata struct {
	keys   []string
	values map[string]any
}

// Set adds a key or replaces its value. The value's Go type is its type in the file.
func (m *Metadata) Set(key string, value any) {
	if m.values == nil {
		m.values = map[string]any{}
	}
	if !m.Has(key) {
		m.keys = append(m.keys, key)
	}
	m.values[key] = value
}

// Keys lists the keys in order.
func (m *Metadata) Keys() []string { return slices.Clone(m.keys) }

// Has reports whether a key is present.
func (m *Metadata) Has(key string) bool {
	_, ok := m.values[key]
	return ok
}

// Value returns a value in its stored type, or nil.
func (m *Metadata) Value(key string) any { return m.values[key] }

// String returns a string.
func (m *Metadata) String(key string) (string, error) { return exactly[string](m, key, "a string") }

// Strings returns an array of strings.
func (m *Metadata) Strings(key string) ([]string, error) {
	return exactly[[]string](m, key, "an array of strings")
}

// Bool returns a boolean.
func (m *Metadata) Bool(key string) (bool, error) { return exactly[bool](m, key, "a boolean") }

// Int returns an integer of any width.
func (m *Metadata) Int(key string) (int, error) {
	n, ok := asInt(reflect.ValueOf(m.values[key]))
	if !ok {
		return 0, m.mismatch(key, "an integer below 2^63")
	}
	return n, nil
}

// Ints returns an array of integers of any width.
func (m *Metadata) Ints(key string) ([]int, error) {
	array := reflect.ValueOf(m.values[key])
	if array.Kind() != reflect.Slice {
		return nil, m.mismatch(key, "an array of integers")
	}
	ints := make([]int, array.Len())
	for i := range ints {
		var ok bool
		if ints[i], ok = asInt(array.Index(i)); !ok {
			return nil, m.mismatch(key, "an array of integers below 2^63")
		}
	}
	return ints, nil
}

// Float returns a float of either width, or an integer.
func (m *Metadata) Float(key string) (float64, error) {
	value := reflect.ValueOf(m.values[key])
	if value.CanFloat() {
		return value.Float(), nil
	}
	if n, ok := asInt(value); ok {
		return float64(n), nil
	}
	return 0, m.mismatch(key, "a number")
}

func exactly[T any](m *Metadata, key, want string) (T, error) {
	value, ok := m.values[key].(T)
	if !ok {
		return value, m.mismatch(key, want)
	}
	return value, nil
}

func asInt(value reflect.Value) (int, bool) {
	switch {
	case value.CanInt():
		return int(value.Int()), true
	case value.CanUint() && value.Uint() <= math.MaxInt:
		return int(value.Uint()), true
	}
	return 0, false
}

func (m *Metadata) mismatch(key, want string) error {
	if !m.Has(key) {
		return fmt.Errorf("metadata key %q %w", key, ErrNoKey)
	}
	return fmt.Errorf("metadata key %q holds a %T, not %s", key, m.values[key], want)
}

// alignment is what the start of the data and each tensor's offset are multiples of.
func (m *Metadata) alignment() (int, error) {
	const key = "general.alignment"
	if !m.Has(key) {
		return defaultAlignment, nil
	}
	n, err := m.Int(key)
	if err == nil && (n < 1 || n > MaxAlignment || n&(n-1) != 0) {
		err = fmt.Errorf("%s is %d, not a power of two up to %d", key, n, MaxAlignment)
	}
	return n, err
}
