package grammar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

const (
	// maxWork bounds the time and memory that one schema may take. A unit is
	// roughly one step of building an automaton.
	maxWork  = 4 << 20
	nodeWork = 64
	// bytesPerWork is how much text a unit pays for copying, hashing or matching.
	bytesPerWork = 8
	// maxTotalWork bounds the schemas that share a Total.
	maxTotalWork = 4 * maxWork

	maxWarnings = 32
)

// Options steer the compiling of a JSON Schema.
type Options struct {
	// Strict makes an error of a keyword that cannot be enforced. Otherwise
	// there is never an error: what is left unenforced comes back as warnings.
	Strict bool
	// Object admits only objects, as for the arguments of a tool.
	Object bool
	// Total, if set, bounds the work of all strict schemas that are given it, such as those of one request.
	Total *Total
}

// Total is the work that some schemas have taken. It is not safe for concurrent use.
type Total struct{ work int }

// exceededBy adds a schema's work.
func (t *Total) exceededBy(work int) bool {
	t.work += work
	return t.work > maxTotalWork
}

// Schema returns a rule for JSON texts that are valid under a JSON Schema, with
// properties in the schema's order. An absent schema admits any value.
func Schema(schema jsonv.Value, opts Options) (rule Rule, warnings []string, err error) {
	return compile(schema, opts, func(c *compiler, root []*node) Rule { return c.value(root...) })
}

// compiler turns one schema into rules.
type compiler struct {
	root     jsonv.Value
	work     budget
	warnings []string

	nodes     map[string]*node // by path
	expanded  map[*node][]shape
	expanding map[*node]bool
	oneOfs    []oneOf

	values      map[string]Rule // by the ids of their nodes
	patterns    map[string]compiledPattern
	numberRules map[numbers]Rule
	stringRules map[stringKey]Rule
}

func compile(schema jsonv.Value, opts Options, build func(*compiler, []*node) Rule) (Rule, []string, error) {
	c := &compiler{
		root: schema, work: budget{maxWork},
		nodes: map[string]*node{}, expanded: map[*node][]shape{}, expanding: map[*node]bool{},
		values: map[string]Rule{}, patterns: map[string]compiledPattern{},
		numberRules: map[numbers]Rule{}, stringRules: map[stringKey]Rule{},
	}
	rule := c.run(opts.Object, build)

	var err error
	switch {
	case c.work.left < 0:
		err = errors.New("the schema is too large or too complex to enforce")
	case opts.Strict && opts.Total != nil && opts.Total.exceededBy(maxWork-c.work.left):
		err = errors.New("the strict schemas together are too large or too complex to enforce")
	case opts.Strict && len(c.warnings) > 0:
		err = errors.New(c.warnings[0])
	case !prune(rule):
		err = errors.New("no value satisfies the schema")
	default:
		return rule, c.warnings, nil
	}
	if opts.Strict {
		return nil, nil, err
	}
	rule, _, fallbackErr := compile(jsonv.Value{}, Options{Strict: true, Object: opts.Object}, build)
	return rule, append(c.warnings, err.Error()), fallbackErr
}

// overspent carries the end of the budget up the recursive compiler to run.
type overspent struct{}

// spend charges for work, and abandons the schema once the budget is gone.
func (c *compiler) spend(work int) {
	if !c.work.spend(work) {
		panic(overspent{})
	}
}

// run returns the schema's rule, which is of no use if the budget is gone.
func (c *compiler) run(objectOnly bool, build func(*compiler, []*node) Rule) Rule {
	defer func() {
		if cause := recover(); cause != nil && cause != (overspent{}) {
			panic(cause)
		}
	}()
	root := []*node{c.read(c.root, "#")}
	if objectOnly {
		object := c.read(jsonv.Value{}, "")
		object.types, object.constrains = objectType, true
		root = append(root, object)
	}
	rule := build(c, root)
	c.checkOneOfs()
	return rule
}

func (c *compiler) warn(n *node, keyword string, cause error) {
	if len(c.warnings) == maxWarnings {
		return
	}
	if text := fmt.Sprintf("cannot enforce %q at %.200q: %v", keyword, n.path, cause); !slices.Contains(c.warnings, text) {
		c.warnings = append(c.warnings, text)
	}
}

// value returns the rule for a JSON value that satisfies all the nodes.
func (c *compiler) value(nodes ...*node) Rule {
	var options []Rule
	for _, s := range c.shapes(nodes...) {
		options = append(options, c.shapeRule(s, allTypes))
	}
	return Choice(options...)
}

// shapeRule returns the rule for those values of a shape that are of the given types.
func (c *compiler) shapeRule(s shape, types typeSet) Rule {
	if len(s) == 0 && types == allTypes {
		value, _ := anyJSON()
		return value
	}
	id := []byte{byte(types)}
	for _, n := range s {
		id = binary.AppendUvarint(id, uint64(n.id))
	}
	if rule := c.values[string(id)]; rule != nil {
		return rule
	}
	// The rule is known before it is filled, so that it can contain itself.
	rule := &choice{}
	c.values[string(id)] = rule
	c.spend(nodeWork)
	rule.options = c.typeRules(s, types&s.likelyTypes())
	return rule
}

// likelyTypes reads a schema that lists properties but names no type as meaning an object.
func (s shape) likelyTypes() typeSet {
	types := s.types()
	if types == allTypes && s.find(func(n *node) bool { return n.enums != nil }) == nil &&
		s.find(func(n *node) bool { return n.properties != nil }) != nil {
		return objectType
	}
	return types
}

func (s shape) find(wanted func(*node) bool) *node {
	if i := slices.IndexFunc(s, wanted); i >= 0 {
		return s[i]
	}
	return nil
}

func (c *compiler) typeRules(s shape, types typeSet) (options []Rule) {
	if values, listed := c.enum(s); listed {
		return []Rule{constants(c.admitted(s, types, values)...)}
	}
	if types&nullType != 0 {
		options = append(options, Literal("null"))
	}
	if types&booleanType != 0 {
		options = append(options, Literal("true", "false"))
	}
	if types&integerType != 0 {
		options = append(options, c.number(s, types&fractionType == 0))
	}
	if types&stringType != 0 {
		options = append(options, quoted(c.characters(s, c.strings(s), "")))
	}
	if types&arrayType != 0 {
		options = append(options, c.array(s))
	}
	if types&objectType != 0 {
		options = append(options, c.object(s))
	}
	return options
}

// prune removes the options that match no text, such as an object that requires
// itself, so that a matcher never enters a dead end. It reports whether the
// root matches any.
func prune(root Rule) bool {
	missing := map[Rule]int{} // how many more of its parts must prove possible
	users := map[Rule][]Rule{}
	var possible []Rule
	var visit func(r Rule)
	visit = func(r Rule) {
		if _, seen := missing[r]; seen {
			return
		}
		var parts []Rule
		need := 0
		switch r := r.(type) {
		case *sequence:
			parts, need = r.parts, len(r.parts)
		case *choice:
			parts, need = r.options, 1
		case *repeat:
			parts, need = []Rule{r.body}, int(min(r.min, 1))
		}
		if missing[r] = need; need == 0 {
			possible = append(possible, r)
		}
		for _, part := range parts {
			users[part] = append(users[part], r)
			visit(part)
		}
	}
	visit(root)
	for ; len(possible) > 0; possible = possible[1:] {
		for _, user := range users[possible[0]] {
			if missing[user]--; missing[user] == 0 {
				possible = append(possible, user)
			}
		}
	}
	// Rules that schemas share have no impossible part, and so are not written to.
	impossible := func(r Rule) bool { return missing[r] > 0 }
	for r := range missing {
		switch r := r.(type) {
		case *choice:
			if slices.ContainsFunc(r.options, impossible) {
				r.options = slices.DeleteFunc(r.options, impossible)
			}
		case *repeat:
			if impossible(r.body) {
				r.max = 0
			}
		}
	}
	return !impossible(root)
}
