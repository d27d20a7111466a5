package api

import (
	"cmp"
	"iter"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Fields reads an object of a request by name. A null is read as absent. The first fault is kept for Err,
// so that a dialect can read on without a test after each field.
//
// A method that takes several names reads one field that servers spell differently. A request may use more
// than one of them only with the same value.
type Fields struct {
	*reading
	path   string // ends in a dot, unless it is empty
	object jsonv.Value
	read   map[string]bool
}

// reading is what the objects of one body share.
type reading struct {
	take    func(bytes int64) error
	objects []*Fields
	err     error
}

func (r *reading) open(path string, object jsonv.Value) *Fields {
	f := &Fields{reading: r, path: path, object: object, read: map[string]bool{}}
	r.objects = append(r.objects, f)
	return f
}

// Err returns the first fault in the body.
func (r *reading) Err() error { return r.err }

// Check notes a fault, unless err is nil.
func (r *reading) Check(err error) { r.err = cmp.Or(r.err, err) }

// Take charges the request for memory that the dialect is about to use, and reports whether it may.
func (r *reading) Take(bytes int64) bool {
	if r.err == nil {
		r.err = r.take(bytes)
	}
	return r.err == nil
}

// Unread lists the fields that nothing has asked for.
func (r *reading) Unread() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, f := range r.objects {
			for _, m := range f.object.Members() {
				if !f.read[m.Key] && !Missing(m.Value) && !yield(f.path+m.Key) {
					return
				}
			}
		}
	}
}

// Refuse notes a fault in a field. The message follows its name.
func (f *Fields) Refuse(name, format string, args ...any) {
	f.Check(Invalid(f.path+name, "%s "+format, append([]any{f.path + name}, args...)...))
}

// Find returns a field of any type, and the name under which it came.
func (f *Fields) Find(names ...string) (name string, v jsonv.Value) {
	name = names[0]
	for _, next := range names {
		f.read[next] = true
		switch value := f.object.Get(next); {
		case Missing(value):
		case v.IsZero():
			name, v = next, value
		case !same(v, value):
			f.Refuse(next, "is another name for %s, but has another value; send one of them", f.path+name)
		}
	}
	return name, v
}

func same(a, b jsonv.Value) bool {
	x, isNumber := a.Float()
	if y, alsoNumber := b.Float(); isNumber && alsoNumber {
		return x == y
	}
	return a.Kind() == b.Kind() && Size(a) == Size(b) && a.String() == b.String()
}

// Value returns a field of any type.
func (f *Fields) Value(names ...string) jsonv.Value {
	_, v := f.Find(names...)
	return v
}

// Has reports whether a field is there.
func (f *Fields) Has(names ...string) bool { return !f.Value(names...).IsZero() }

// typed returns a field that read accepts, or nil.
func typed[T any](f *Fields, names []string, what string, read func(jsonv.Value) (T, bool)) *T {
	name, v := f.Find(names...)
	if v.IsZero() {
		return nil
	}
	value, ok := read(v)
	if !ok {
		f.Refuse(name, "must be %s", what)
		return nil
	}
	return &value
}

// Or returns what p points to, or otherwise if it is nil.
func Or[T any](p *T, otherwise T) T {
	if p == nil {
		return otherwise
	}
	return *p
}

// Int returns a whole number, or nil.
func (f *Fields) Int(names ...string) *int {
	return typed(f, names, "an integer", func(v jsonv.Value) (int, bool) {
		n, ok := Whole(v)
		return int(n), ok
	})
}

// IntIn returns a whole number from least to most, or nil.
func (f *Fields) IntIn(least, most int, names ...string) *int {
	n := f.Int(names...)
	if n != nil && (*n < least || *n > most) {
		name, _ := f.Find(names...)
		f.Refuse(name, "is %d, but must be from %d to %d", *n, least, most)
		return nil
	}
	return n
}

// Float returns a number, or nil.
func (f *Fields) Float(names ...string) *float64 {
	return typed(f, names, "a number", jsonv.Value.Float)
}

// Bool returns true or false, or nil.
func (f *Fields) Bool(names ...string) *bool {
	return typed(f, names, "true or false", func(v jsonv.Value) (bool, bool) { return v.Bool(), v.Kind() == jsonv.Bool })
}

// Flag reports whether a field is true.
func (f *Fields) Flag(names ...string) bool { return Or(f.Bool(names...), false) }

func text(v jsonv.Value) (string, bool) { return v.Str(), v.Kind() == jsonv.String }

// Text returns a string, or "".
func (f *Fields) Text(names ...string) string { return Or(typed(f, names, "a string", text), "") }

// List returns the items of an array.
func (f *Fields) List(names ...string) []jsonv.Value {
	return Or(typed(f, names, "an array", func(v jsonv.Value) ([]jsonv.Value, bool) { return v.Items(), v.Kind() == jsonv.Array }), nil)
}

// Texts returns an array of strings, or a single one.
func (f *Fields) Texts(names ...string) []string {
	return Or(typed(f, names, "a string or an array of strings", func(v jsonv.Value) ([]string, bool) {
		if v.Kind() == jsonv.String {
			return []string{v.Str()}, true
		}
		return each(v, text)
	}), nil)
}

// Tokens returns an array of token ids. It is nil only if the field is absent.
func (f *Fields) Tokens(names ...string) []int32 {
	return Or(typed(f, names, "an array of token ids of the vocabulary", func(v jsonv.Value) ([]int32, bool) { return each(v, TokenID) }), nil)
}

func each[T any](array jsonv.Value, read func(jsonv.Value) (T, bool)) ([]T, bool) {
	all := make([]T, len(array.Items()))
	for i, item := range array.Items() {
		value, ok := read(item)
		if !ok {
			return nil, false
		}
		all[i] = value
	}
	return all, array.Kind() == jsonv.Array
}

// Object returns the fields of an object, which are none if it is absent. Call it once for each.
func (f *Fields) Object(name string) *Fields {
	v := f.Value(name)
	if !v.IsZero() && v.Kind() != jsonv.Object {
		f.Refuse(name, "must be an object")
	}
	return f.open(f.path+name+".", v)
}

// Ignore accepts fields that cannot change the answer.
func (f *Fields) Ignore(names ...string) {
	for _, name := range names {
		if !f.object.Get(name).IsZero() {
			f.read[name] = true
		}
	}
}
