package gguf

import (
	"fmt"
	"math"
	"reflect"
	"slices"
)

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

// Strings returns an array of strings.
func (m *Metadata) Strings(key string) ([]string, error) {
	values, ok := m.values[key].([]string)
	if !ok {
		return nil, m.mismatch(key, "an array of strings")
	}
	return values, nil
}

// Int returns an integer of any width.
func (m *Metadata) Int(key string) (int, error) {
	switch value := reflect.ValueOf(m.values[key]); {
	case value.CanInt():
		return int(value.Int()), nil
	case value.CanUint() && value.Uint() <= math.MaxInt:
		return int(value.Uint()), nil
	}
	return 0, m.mismatch(key, "an integer below 2^63")
}

func (m *Metadata) mismatch(key, want string) error {
	if !m.Has(key) {
		return fmt.Errorf("metadata key %q is missing", key)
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
