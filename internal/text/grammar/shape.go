package grammar

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// shape is nodes that all apply to one value, with their references and unions
// already followed. A schema is a choice of shapes.
type shape []*node

// shapes returns the ways in which a value can satisfy all the nodes.
func (c *compiler) shapes(nodes ...*node) []shape {
	result := []shape{nil}
	for _, n := range nodes {
		result = c.product(result, c.expand(n))
	}
	return result
}

func (c *compiler) product(left, right []shape) (result []shape) {
	for _, a := range left {
		for _, b := range right {
			c.spend(16 + (len(a)+1)*(len(b)+1))
			both := slices.Clone(a)
			for _, n := range b {
				if !slices.Contains(a, n) {
					both = append(both, n)
				}
			}
			if both.types() != 0 {
				result = append(result, both)
			}
		}
	}
	return result
}

func (c *compiler) expand(n *node) []shape {
	if result, ok := c.expanded[n]; ok {
		return result
	}
	if c.expanding[n] {
		c.warn(n, "$ref", errors.New("it leads back to itself without describing a value"))
		return []shape{nil}
	}
	c.expanding[n] = true
	defer delete(c.expanding, n)

	result := []shape{nil}
	if n.constrains {
		result = c.product(result, []shape{{n}})
	}
	if n.ref != "" {
		if target := c.resolve(n.ref); target != nil {
			result = c.product(result, c.expand(target))
		} else {
			c.warn(n, "$ref", fmt.Errorf("%.200q is not a place in this schema", n.ref))
		}
	}
	result = c.product(result, c.shapes(n.allOf...))
	for _, u := range n.unions {
		var options [][]shape
		for _, option := range u.options {
			options = append(options, c.product(result, c.expand(option)))
		}
		if u.exclusive {
			c.oneOfs = append(c.oneOfs, oneOf{n, options})
		}
		result = slices.Concat(options...)
	}
	if n.nullable {
		result = append(result, shape{c.only(nullType)})
	}
	c.expanded[n] = result
	return result
}

func (s shape) types() typeSet {
	types := allTypes
	for _, n := range s {
		types &= n.types
	}
	return types
}

// enum returns the values that every enum and const lists, if there is one.
func (c *compiler) enum(s shape) (values []jsonv.Value, listed bool) {
	for _, n := range s {
		for _, list := range n.enums {
			if !listed {
				values, listed = slices.Clone(list), true
				c.spend(len(list))
				continue
			}
			allowed := make(map[string]bool, len(list))
			for _, v := range list {
				allowed[c.identity(v)] = true
			}
			values = slices.DeleteFunc(values, func(v jsonv.Value) bool { return !allowed[c.identity(v)] })
		}
	}
	return values, listed
}

func (c *compiler) identity(v jsonv.Value) string {
	id := identity(v)
	c.spend(4 + len(id)/bytesPerWork)
	return id
}

// identity is the same for values that JSON Schema holds equal.
func identity(v jsonv.Value) string {
	var parts []string
	switch v.Kind() {
	case jsonv.Int, jsonv.Float:
		if d, ok := parseDecimal(v.Number()); ok {
			return d.String()
		}
	case jsonv.Array:
		for _, item := range v.Items() {
			parts = append(parts, identity(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case jsonv.Object:
		for _, member := range v.Members() {
			parts = append(parts, fmt.Sprintf("%q:%s", member.Key, identity(member.Value)))
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, ",") + "}"
	}
	return v.String()
}

func typeOf(v jsonv.Value) typeSet {
	switch v.Kind() {
	case jsonv.Bool:
		return booleanType
	case jsonv.Int, jsonv.Float:
		if d, ok := parseDecimal(v.Number()); ok && d.fraction == "" {
			return integerType
		}
		return fractionType
	case jsonv.String:
		return stringType
	case jsonv.Array:
		return arrayType
	case jsonv.Object:
		return objectType
	}
	return nullType
}

// oneOf is a union whose options must be shown not to overlap, since it is
// enforced as an anyOf.
type oneOf struct {
	node    *node
	options [][]shape
}

// discriminatorDepth is how deep in nested objects a difference is looked for.
const discriminatorDepth = 2

func (c *compiler) checkOneOfs() {
	// A check may expand nodes, and so add to the list.
	for i := 0; i < len(c.oneOfs); i++ {
		u := c.oneOfs[i]
		if c.listDistinctValues(u.options) {
			continue
		}
		for j, option := range u.options {
			c.spend(j)
			if !c.disjoint(option, slices.Concat(u.options[:j]...), discriminatorDepth) {
				c.warn(u.node, "oneOf", errors.New("its options may overlap"))
				break
			}
		}
	}
}

// listDistinctValues reports whether all options list their values, and none twice. That is how an enum
// is given titles, and it may be too long to compare pair by pair.
func (c *compiler) listDistinctValues(options [][]shape) bool {
	seen := map[string]bool{}
	for _, s := range slices.Concat(options...) {
		values, listed := c.enum(s)
		if !listed {
			return false
		}
		for _, v := range values {
			id := c.identity(v)
			if seen[id] {
				return false
			}
			seen[id] = true
		}
	}
	return true
}

// disjoint reports whether it is certain that no value fits both sides.
func (c *compiler) disjoint(left, right []shape, depth int) bool {
	for _, both := range c.product(left, right) {
		types := both.types()
		if values, listed := c.enum(both); listed {
			var present typeSet
			for _, v := range values {
				present |= typeOf(v)
			}
			types &= present
		}
		if types != 0 && (types != objectType || depth == 0 || !c.hasImpossibleProperty(both, depth-1)) {
			return false
		}
	}
	return true
}

func (c *compiler) hasImpossibleProperty(s shape, depth int) bool {
	for _, n := range s {
		for _, name := range n.required {
			c.spend(len(s) * len(name) / bytesPerWork)
			if c.disjoint(c.shapes(c.propertyValue(s, name)...), []shape{nil}, depth) {
				return true
			}
		}
	}
	return false
}
