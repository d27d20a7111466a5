package jinja

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// A value is nil (None), bool, int, float64, bigInt, text, undefined, *list, *dict, *namespace, *loop
// or function.
type value = any

// undefined is a missing variable, attribute or element: false, empty, and an error to look into.
type undefined struct{ name string }

// bigInt is an integer of the input that does not fit an int. It can be printed but not computed with.
type bigInt struct{ json jsonv.Value }

type listKind uint8

const (
	kindList listKind = iota
	kindTuple
	kindGenerator // the result of map, select and the like, which is true even when empty
)

type list struct {
	items []value
	kind  listKind
}

type entry struct{ key, value value }

// dict is an ordered map. Templates use small ones, so it is searched in order.
type dict struct{ entries []entry }

// namespace is the only mutable value.
type namespace struct{ dict }

type function func(r *render, a args) value

// itemSize is what an element of a list or dict is charged: its slot and a boxed value.
const itemSize = 64

func (r *render) newList(kind listKind, capacity int) *list {
	r.alloc(capacity+1, itemSize)
	r.step(capacity)
	return &list{make([]value, 0, capacity), kind}
}

func (r *render) listOf(kind listKind, items ...value) *list {
	l := r.newList(kind, len(items))
	l.items = append(l.items, items...)
	return l
}

func (r *render) push(l *list, v value) {
	r.alloc(1, itemSize)
	r.step(1)
	l.items = append(l.items, v)
}

func (r *render) field(d *dict, name string) (value, bool) {
	r.step(len(d.entries) / 4 * (1 + len(name)/64))
	for _, e := range d.entries {
		if key, ok := e.key.(text); ok && key.s == name {
			return e.value, true
		}
	}
	return nil, false
}

func (r *render) find(d *dict, key value) *entry {
	for i := range d.entries {
		if r.equal(d.entries[i].key, key) {
			return &d.entries[i]
		}
	}
	return nil
}

func (r *render) put(d *dict, key, v value) {
	if e := r.find(d, key); e != nil {
		e.value = v
		return
	}
	r.alloc(2, itemSize)
	d.entries = append(d.entries, entry{key, v})
}

func typeName(v value) string {
	switch v.(type) {
	case nil:
		return "none"
	case bool:
		return "boolean"
	case int:
		return "integer"
	case bigInt:
		return "oversized integer"
	case float64:
		return "float"
	case text:
		return "string"
	case undefined:
		return "undefined"
	case *list:
		return "list"
	case *dict:
		return "dict"
	case *namespace:
		return "namespace"
	case *loop:
		return "loop"
	}
	return "function"
}

// wrongType is the error for using v as wanted; for an undefined value it names what is missing.
func (r *render) wrongType(v value, wanted string) failure {
	if u, ok := v.(undefined); ok {
		return r.errorf("%.80q is undefined", u.name)
	}
	return r.errorf("expected %s, found %s", wanted, typeName(v))
}

func is[T any](v value) bool {
	_, ok := v.(T)
	return ok
}

func truth(v value) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case int:
		return v != 0
	case float64:
		return v != 0
	case text:
		return v.s != ""
	case *list:
		return len(v.items) > 0 || v.kind == kindGenerator
	case *dict:
		return len(v.entries) > 0
	}
	return true
}

// asInt accepts booleans too, as Python does.
func asInt(v value) (int, bool) {
	if v == true {
		return 1, true
	}
	n, ok := v.(int)
	return n, ok || v == false
}

func asFloat(v value) (float64, bool) {
	switch v := v.(type) {
	case float64:
		return v, true
	case bigInt:
		return v.json.Float()
	}
	n, ok := asInt(v)
	return float64(n), ok
}

func (r *render) needInt(v value) int {
	n, ok := asInt(v)
	if !ok {
		panic(r.wrongType(v, "an integer"))
	}
	return n
}

func (r *render) needFloat(v value) float64 {
	f, ok := asFloat(v)
	if !ok {
		panic(r.wrongType(v, "a number"))
	}
	return f
}

func (r *render) needText(v value) text {
	t, ok := v.(text)
	if !ok {
		panic(r.wrongType(v, "a string"))
	}
	return t
}

func (r *render) needDict(v value) *dict {
	d, ok := v.(*dict)
	if !ok {
		panic(r.wrongType(v, "a dict"))
	}
	return d
}

// elements returns what a for loop over v visits. The caller must not change the result.
func (r *render) elements(v value) []value {
	switch v := v.(type) {
	case undefined:
		return nil
	case *list:
		return v.items
	case *dict:
		keys := r.newList(kindList, len(v.entries))
		for _, e := range v.entries {
			keys.items = append(keys.items, e.key)
		}
		return keys.items
	case text:
		chars := r.newList(kindList, utf8.RuneCountInString(v.s))
		for i := 0; i < len(v.s); {
			_, size := utf8.DecodeRuneInString(v.s[i:])
			chars.items = append(chars.items, v.cut(i, i+size))
			i += size
		}
		return chars.items
	}
	panic(r.wrongType(v, "something to iterate over"))
}

func (r *render) length(v value) int {
	switch v := v.(type) {
	case text:
		r.scan(v.s)
		return utf8.RuneCountInString(v.s)
	case *dict:
		return len(v.entries)
	}
	return len(r.elements(v))
}

func (r *render) equal(x, y value) bool {
	r.step(1)
	switch x := x.(type) {
	case nil:
		return y == nil
	case undefined:
		return is[undefined](y)
	case text:
		y, ok := y.(text)
		r.step(min(len(x.s), len(y.s)) / 64)
		return ok && x.s == y.s
	case *list:
		y, ok := y.(*list)
		return ok && x.kind == y.kind && len(x.items) == len(y.items) && r.firstDifference(x, y) == len(x.items)
	case *dict:
		y, ok := y.(*dict)
		return ok && r.equalDicts(x, y)
	case *namespace, *loop:
		return x == y
	case function:
		return false
	}
	_, isNumber := asFloat(y)
	return isNumber && r.order(x, y) == 0
}

func (r *render) firstDifference(x, y *list) int {
	r.enter()
	defer r.leave()
	i := 0
	for i < len(x.items) && i < len(y.items) && r.equal(x.items[i], y.items[i]) {
		i++
	}
	return i
}

func (r *render) equalDicts(x, y *dict) bool {
	r.enter()
	defer r.leave()
	for _, e := range x.entries {
		if other := r.find(y, e.key); other == nil || !r.equal(e.value, other.value) {
			return false
		}
	}
	return len(x.entries) == len(y.entries)
}

// order compares two numbers, strings or lists.
func (r *render) order(x, y value) int {
	r.enter()
	defer r.leave()
	switch x := x.(type) {
	case text:
		r.scan(x.s)
		return strings.Compare(x.s, r.needText(y).s)
	case *list:
		other, ok := y.(*list)
		if !ok {
			panic(r.wrongType(y, "a list"))
		}
		if i := r.firstDifference(x, other); i < len(x.items) && i < len(other.items) {
			return r.order(x.items[i], other.items[i])
		}
		return cmp.Compare(len(x.items), len(other.items))
	}
	if a, ok := asInt(x); ok {
		if b, ok := asInt(y); ok {
			return cmp.Compare(a, b)
		}
	}
	return cmp.Compare(r.needFloat(x), r.needFloat(y))
}

func (r *render) contains(container, item value) bool {
	switch c := container.(type) {
	case text:
		r.scan(c.s)
		return strings.Contains(c.s, r.needText(item).s)
	case *dict:
		return r.find(c, item) != nil
	}
	for _, v := range r.elements(container) {
		if r.equal(v, item) {
			return true
		}
	}
	return false
}
