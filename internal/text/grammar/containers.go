package grammar

import (
	"errors"
	"slices"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// maxProperties keeps the keys that may come next within maxThreads.
const maxProperties = 1000

func (c *compiler) array(s shape) Rule {
	count, fixed := anyCount, int32(1)
	for _, n := range s {
		count, fixed = count.intersect(n.itemCount), max(fixed, int32(len(n.prefixItems)))
	}
	if count.min > count.max {
		return nothing
	}
	item := func(i int32) Rule {
		var nodes []*node
		for _, n := range s {
			if int(i) < len(n.prefixItems) {
				nodes = append(nodes, n.prefixItems[i])
			} else if n.items != nil {
				nodes = append(nodes, n.items)
			}
		}
		return c.value(nodes...)
	}
	if count.max == 0 {
		return bracketed("[", nothing, true, "]")
	}
	fixed = min(fixed, count.max)
	rest := repeatWithin(Sequence(comma, item(fixed)), count.less(fixed))
	for i := fixed - 1; i > 0; i-- {
		if rest = Sequence(comma, item(i), rest); i >= count.min {
			rest = Optional(rest)
		}
	}
	return bracketed("[", Sequence(item(0), rest), count.min == 0, "]")
}

func (n *node) describesMembers() bool {
	return n.properties != nil || n.required != nil || n.additional != nil ||
		n.propertyNames != nil || n.keyed != nil || n.propertyCount != anyCount
}

// layout is the members that an object may have: the listed ones in order, then others.
type layout struct {
	listed     []property
	otherKeys  []stringSet // none if the object is closed
	otherValue []*node
	otherCount bounds
	mayBeEmpty bool
}

type property struct {
	name     string
	value    []*node
	required bool
}

func (c *compiler) layout(s shape) layout {
	l := layout{otherCount: anyCount}
	required := map[string]bool{}
	var names, unlisted []string
	for _, n := range s {
		names, unlisted = append(names, n.names...), append(unlisted, n.required...)
	}
	names = append(names, unlisted...)
	keys := c.keys(s)
	for _, name := range names {
		c.spend(8 + (len(s)+len(keys))*(1+len(name)/bytesPerWork))
	}
	for _, name := range unlisted {
		required[name] = true
	}
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] {
			continue
		}
		seen[name] = true
		p := property{name, c.propertyValue(s, name), required[name]}
		if !slices.ContainsFunc(keys, func(set stringSet) bool { return set.contains(name) }) {
			p.value = []*node{c.read(jsonv.NewBool(false), "false")}
		}
		l.listed = append(l.listed, p)
	}
	if len(l.listed) > maxProperties {
		c.spend(maxWork)
	}
	l.mayBeEmpty = len(required) == 0
	c.addOthers(&l, s, keys)
	c.applyPropertyCount(&l, s, int32(len(required)))
	return l
}

// propertyValue is shape.property, with patternProperties applied too.
func (c *compiler) propertyValue(s shape, name string) []*node {
	nodes := s.property(name)
	for _, n := range s {
		if n.keyed == nil {
			continue
		}
		switch d, err := c.pattern(n.keyPattern); {
		case err != nil:
			c.warn(n, "patternProperties", err)
		case d.matches(name):
			nodes = append(nodes, n.keyed)
		case n.additional != nil && n.properties[name] == nil:
			nodes = append(nodes, n.additional)
		}
	}
	return nodes
}

// keys returns the names that propertyNames allows.
func (c *compiler) keys(s shape) (sets []stringSet) {
	var nodes []*node
	for _, n := range s {
		if n.propertyNames != nil {
			nodes = append(nodes, n.propertyNames)
		}
	}
	for _, name := range c.shapes(nodes...) {
		if name.types()&stringType == 0 {
			continue
		}
		set := c.strings(name)
		if values, listed := c.enum(name); listed {
			var words []string
			for _, v := range c.admitted(name, stringType, values) {
				words = append(words, v.Str())
			}
			d, err := wordsDFA(&c.work, words)
			c.narrow(&set, d, err, name[0], "enum")
		}
		sets = append(sets, set)
	}
	return sets
}

// addOthers admits unlisted members. An object that lists its properties gets
// them only if its schema mentions them, since a model that may invent keys does.
func (c *compiler) addOthers(l *layout, s shape, keys []stringSet) {
	mentions := s.find(func(n *node) bool { return n.additional != nil || n.keyed != nil })
	if mentions == nil && s.find(func(n *node) bool { return n.properties != nil }) != nil {
		return
	}
	for _, n := range s {
		if n.keyed != nil {
			l.otherValue = append(l.otherValue, n.keyed)
			d, err := c.pattern(n.keyPattern)
			for i := range keys {
				c.narrow(&keys[i], d, err, n, "patternProperties")
			}
		} else if n.additional != nil {
			l.otherValue = append(l.otherValue, n.additional)
		}
	}
	if len(c.shapes(l.otherValue...)) == 0 {
		return
	}
	if len(l.listed) == 0 {
		l.otherKeys = keys
		return
	}
	names := make([]string, len(l.listed))
	for i, p := range l.listed {
		names[i] = p.name
	}
	// Where the listed names are too many to exclude, the object stays closed.
	if taken, err := wordsDFA(&c.work, names); err == nil {
		for _, set := range keys {
			if set.pattern, err = set.pattern.restrict(&c.work, taken, false); err == nil {
				l.otherKeys = append(l.otherKeys, set)
			}
		}
	}
}

func (c *compiler) applyPropertyCount(l *layout, s shape, required int32) {
	for _, n := range s {
		// Unlisted keys may repeat, so no more than one of them is sure to count.
		if least := n.propertyCount.min; least > max(required, 1) {
			c.warn(n, "minProperties", errors.New("it exceeds both 1 and the number of required properties"))
		}
		l.mayBeEmpty = l.mayBeEmpty && n.propertyCount.min == 0
		if listed := int32(len(l.listed)); n.propertyCount.max < listed {
			c.warn(n, "maxProperties", errors.New("it is below the number of listed properties"))
		} else {
			l.otherCount.max = min(l.otherCount.max, n.propertyCount.less(listed).max)
		}
	}
}

// members matches a list of members that is not empty. listed and other are the
// rules for one member each, and separator stands between two.
func (l *layout) members(listed func(property) Rule, other, separator Rule) Rule {
	// rest matches one or more members from some property on.
	rest := Sequence(other, repeatWithin(Sequence(separator, other), l.otherCount.less(1)))
	mayStop := true
	for _, p := range slices.Backward(l.listed) {
		after := Sequence(separator, rest)
		if mayStop {
			after = Optional(after)
		}
		if here := Sequence(listed(p), after); p.required {
			rest, mayStop = here, false
		} else {
			rest = Choice(here, rest)
		}
	}
	return rest
}

func (c *compiler) object(s shape) Rule {
	if s.find((*node).describesMembers) == nil {
		return Object()
	}
	l := c.layout(s)
	var others []Rule
	for _, set := range l.otherKeys {
		others = append(others, Sequence(quoted(c.characters(s, set, "")), colon, c.value(l.otherValue...)))
	}
	listed := func(p property) Rule { return Sequence(key(p.name), c.value(p.value...)) }
	return bracketed("{", l.members(listed, Choice(others...), comma), l.mayBeEmpty, "}")
}
