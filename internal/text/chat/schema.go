package chat

import (
	"slices"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/grammar"
)

// kindSet is a set of JSON kinds.
type kindSet uint8

const (
	anyKind    kindSet = 0xff
	stringOnly kindSet = 1 << jsonv.String
)

func (s kindSet) has(kind jsonv.Kind) bool { return s&(1<<kind) != 0 }

var typeKinds = map[string]kindSet{
	"null": 1 << jsonv.Null, "boolean": 1 << jsonv.Bool, "integer": 1 << jsonv.Int, "number": 1<<jsonv.Int | 1<<jsonv.Float,
	"string": stringOnly, "array": 1 << jsonv.Array, "object": 1 << jsonv.Object,
}

// maxVisits bounds a walk through a schema, whose references may form cycles.
const maxVisits = 256

// target returns what a schema's $ref points to inside root, or the absent value.
func target(root, schema jsonv.Value) jsonv.Value {
	return grammar.Target(root, schema.Get("$ref").Str())
}

// walk visits schema and every schema that applies to the same value, until visit returns false.
func walk(root, schema jsonv.Value, visit func(jsonv.Value) bool) {
	queue := []jsonv.Value{schema}
	for i := 0; i < len(queue) && i < maxVisits && visit(queue[i]); i++ {
		if ref := target(root, queue[i]); !ref.IsZero() {
			queue = append(queue, ref)
		}
		for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
			parts := queue[i].Get(keyword).Items()
			queue = append(queue, parts[:min(len(parts), maxVisits)]...)
		}
	}
}

// propertySchema returns the schema of one of a tool's parameters.
func propertySchema(root jsonv.Value, key string) (found jsonv.Value) {
	walk(root, root, func(s jsonv.Value) bool {
		found = s.Get("properties").Get(key)
		return found.IsZero()
	})
	if found.IsZero() {
		return root.Get("additionalProperties")
	}
	return found
}

// listsString reports whether s is among a schema's constants.
func listsString(root, schema jsonv.Value, s string) (found bool) {
	walk(root, schema, func(part jsonv.Value) bool {
		found = slices.ContainsFunc(listed(part), func(v jsonv.Value) bool { return v.Kind() == jsonv.String && v.Str() == s })
		return !found
	})
	return found
}

// kindsOf returns the kinds of value that a schema allows.
func kindsOf(root, schema jsonv.Value) kindSet {
	visits := 0
	var of func(jsonv.Value) kindSet
	of = func(s jsonv.Value) kindSet {
		if visits++; visits > maxVisits || s.Kind() != jsonv.Object {
			return anyKind
		}
		kinds := of(target(root, s))
		for _, part := range s.Get("allOf").Items() {
			kinds &= of(part)
		}
		kinds &= unionOf(s.Get("anyOf").Items(), of) & unionOf(s.Get("oneOf").Items(), of)
		kinds &= unionOf(listed(s), func(v jsonv.Value) kindSet { return 1 << v.Kind() })
		types := s.Get("type").Items()
		if s.Get("type").Kind() == jsonv.String {
			types = []jsonv.Value{s.Get("type")}
		}
		return kinds & unionOf(types, func(name jsonv.Value) kindSet { return typeKinds[name.Str()] })
	}
	if kinds := of(schema); kinds != 0 {
		return kinds
	}
	return anyKind
}

func unionOf(values []jsonv.Value, kinds func(jsonv.Value) kindSet) (union kindSet) {
	if len(values) == 0 {
		return anyKind
	}
	for _, v := range values {
		union |= kinds(v)
	}
	return union
}

// listed returns the values of a schema's const or enum.
func listed(schema jsonv.Value) []jsonv.Value {
	if c := schema.Get("const"); !c.IsZero() {
		return []jsonv.Value{c}
	}
	return schema.Get("enum").Items()
}
