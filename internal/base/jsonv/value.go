// Package jsonv holds JSON values the way Python sees them: objects keep their key order and 1 differs
// from 1.0. Both matter because chat templates print a request's JSON into the prompt.
package jsonv

import (
	"math"
	"strconv"
)

// Kind is the type of a Value.
type Kind uint8

// The kinds of value. Absent is the zero Value: a field or key that was not there.
const (
	Absent Kind = iota
	Null
	Bool
	Int
	Float
	String
	Array
	Object
)

// String returns the kind's name, for error messages.
func (k Kind) String() string {
	return [...]string{"absent", "null", "boolean", "integer", "number", "string", "array", "object"}[k]
}

// Value is an immutable JSON value. Accessors return zero values on the wrong kind, so lookups can be
// chained. It works as a field of encoding/json structs; tag it omitzero to leave out an absent one.
type Value struct {
	kind    Kind
	text    string // a string's content, or the literal of a number or boolean
	items   []Value
	members []Member
}

// Member is one entry of an object.
type Member struct {
	Key   string
	Value Value
}

// NewNull returns null.
func NewNull() Value { return Value{kind: Null} }

// NewBool returns true or false.
func NewBool(b bool) Value { return Value{kind: Bool, text: strconv.FormatBool(b)} }

// NewInt returns an integer.
func NewInt(n int64) Value { return Value{kind: Int, text: strconv.FormatInt(n, 10)} }

// NewFloat returns a number that stays a float even when it is whole.
func NewFloat(f float64) Value { return Value{kind: Float, text: FormatFloat(f)} }

// NewString returns a string.
func NewString(s string) Value { return Value{kind: String, text: s} }

// NewArray returns an array that takes over items.
func NewArray(items ...Value) Value { return Value{kind: Array, items: items} }

// NewObject returns an object that takes over members, whose keys must differ.
func NewObject(members ...Member) Value { return Value{kind: Object, members: members} }

// Kind returns the value's type.
func (v Value) Kind() Kind { return v.kind }

// IsZero reports whether the value is absent.
func (v Value) IsZero() bool { return v.kind == Absent }

// Bool reports whether the value is true.
func (v Value) Bool() bool { return v.kind == Bool && v.text == "true" }

// Str returns a string's content.
func (v Value) Str() string {
	if v.kind != String {
		return ""
	}
	return v.text
}

// Number returns a number as it was written, with no loss of digits.
func (v Value) Number() string {
	if v.kind != Int && v.kind != Float {
		return ""
	}
	return v.text
}

// Int returns an integer, and whether the value is one that fits.
func (v Value) Int() (int64, bool) {
	if v.kind != Int {
		return 0, false
	}
	n, err := strconv.ParseInt(v.text, 10, 64)
	return n, err == nil
}

// Float returns the float64 nearest to a number of either kind, and whether the value is a number.
func (v Value) Float() (float64, bool) {
	f, err := strconv.ParseFloat(v.Number(), 64)
	return f, err == nil || math.IsInf(f, 0)
}

// Items returns an array's elements, which the caller must not change.
func (v Value) Items() []Value { return v.items }

// Members returns an object's entries in order, which the caller must not change.
func (v Value) Members() []Member { return v.members }

// Get returns an object's value for key, or the absent value.
func (v Value) Get(key string) Value {
	for i := range v.members {
		if v.members[i].Key == key {
			return v.members[i].Value
		}
	}
	return Value{}
}

// String returns compact JSON.
func (v Value) String() string { return string(v.Append(nil, Compact)) }

// MarshalJSON writes compact JSON; an absent value is null.
func (v Value) MarshalJSON() ([]byte, error) { return v.Append(nil, Compact), nil }

// UnmarshalJSON parses data as Parse does.
func (v *Value) UnmarshalJSON(data []byte) (err error) {
	*v, err = Parse(string(data))
	return err
}
