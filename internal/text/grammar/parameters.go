package grammar

import (
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Tags is a syntax that writes an object as a list of tagged parameters: for
// each, Open, the key, AfterKey, the value and Close; and then End.
// None may be empty.
type Tags struct {
	Open     string // "<parameter="
	AfterKey string // ">\n"
	Close    string // "\n</parameter>\n"
	End      string // "</function>"
}

// unlistedKey keeps a key that the schema does not list clear of the tags.
var unlistedKey = builtinPattern(`[\w.$@-]{1,64}`)

// Parameters is Schema for an object that is written with tags, up to and
// including End. Strings are raw text, and other values JSON.
//
// A string may contain Close. It ends where Close is followed by what Open and
// End both start with, which in the example is "<".
func Parameters(schema jsonv.Value, tags Tags, opts Options) (rule Rule, warnings []string, err error) {
	shared := ""
	for _, r := range tags.Open {
		if !strings.HasPrefix(tags.End, shared+string(r)) {
			break
		}
		shared += string(r)
	}
	opts.Object = true
	return compile(schema, opts, func(c *compiler, root []*node) Rule {
		p := parameters{c, tags.Open[len(shared):], tags.AfterKey, tags.Close + shared, nil}
		var err error
		if p.before, err = beforeDFA(&c.work, p.terminator); err != nil {
			return nothing
		}
		var options []Rule
		for _, s := range c.shapes(root...) {
			options = append(options, p.list(s))
		}
		return Sequence(Literal(shared), Choice(options...), Literal(tags.End[len(shared):]))
	})
}

// parameters builds lists in which each parameter ends with the start of the next tag.
type parameters struct {
	*compiler
	open, afterKey, terminator string
	before                     *dfa // the texts that the terminator can end
}

func (p *parameters) list(s shape) Rule {
	if n := s.find(func(n *node) bool { return n.enums != nil }); n != nil {
		p.warn(n, "enum", errUnsupported)
	}
	l := p.layout(s)
	var others []Rule
	for _, set := range l.otherKeys {
		var err error
		if set.pattern, err = set.pattern.restrict(&p.work, unlistedKey(), true); err == nil {
			name := p.characters(s, set, p.afterKey)
			others = append(others, Sequence(Literal(p.open), name, Literal(p.afterKey), p.argument(l.otherValue)))
		}
	}
	listed := func(m property) Rule { return Sequence(Literal(p.open+m.name+p.afterKey), p.argument(m.value)) }
	list := l.members(listed, Choice(others...), Sequence())
	if l.mayBeEmpty {
		return Optional(list)
	}
	return list
}

// argument matches a value and the terminator.
func (p *parameters) argument(nodes []*node) Rule {
	var options []Rule
	for _, s := range p.shapes(nodes...) {
		options = append(options, p.shapeRule(s, allTypes&^stringType))
		if s.likelyTypes()&stringType != 0 {
			options = append(options, p.rawString(s))
		}
	}
	return Sequence(Choice(options...), Literal(p.terminator))
}

func (p *parameters) rawString(s shape) Rule {
	if values, listed := p.enum(s); listed {
		var texts []string
		for _, v := range p.admitted(s, stringType, values) {
			if p.before.matches(v.Str()) {
				texts = append(texts, v.Str())
			}
		}
		return Literal(texts...)
	}
	set := p.strings(s)
	pattern, err := set.pattern.restrict(&p.work, p.before, true)
	if err != nil {
		p.warn(s[0], "pattern", err)
		pattern = p.before
	}
	return p.characters(s, stringSet{pattern, set.length}, p.terminator)
}
