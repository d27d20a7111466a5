package grammar

import (
	"cmp"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// stringSet is the strings of a pattern that have a permitted length.
type stringSet struct {
	pattern *dfa
	length  bounds
}

func (s stringSet) contains(text string) bool {
	n := utf8.RuneCountInString(text)
	return n >= int(s.length.min) && n <= int(s.length.max) && s.pattern.matches(text)
}

type stringKey struct {
	stringSet
	terminator string
}

type numberKey struct {
	numbers
	integer bool
}

type compiledPattern struct {
	dfa *dfa
	err error
}

func (c *compiler) pattern(text string) (*dfa, error) {
	p, ok := c.patterns[text]
	if !ok {
		p = c.patternShare(func(work *budget) (*dfa, error) { return compilePattern(work, text) })
		c.patterns[text] = p
	}
	return p.dfa, p.err
}

type restriction struct {
	texts, other *dfa
	matching     bool
}

// restrict is dfa.restrict, with the same automaton for the same question.
func (c *compiler) restrict(texts, other *dfa, matching bool) (*dfa, error) {
	key := restriction{texts, other, matching}
	p, ok := c.restrictions[key]
	if !ok {
		p = c.patternShare(func(work *budget) (*dfa, error) { return texts.restrict(work, other, matching) })
		c.restrictions[key] = p
	}
	return p.dfa, p.err
}

func (c *compiler) patternShare(build func(*budget) (*dfa, error)) compiledPattern {
	share := min(c.work.left, maxPatternWork)
	work := budget{share}
	d, err := build(&work)
	c.spend(share - work.left)
	return compiledPattern{d, err}
}

// narrow keeps the strings that d matches, or else says why it cannot.
func (c *compiler) narrow(set *stringSet, d *dfa, err error, n *node, keyword string) {
	if err == nil {
		d, err = c.restrict(set.pattern, d, true)
	}
	if err != nil {
		c.warn(n, keyword, err)
		return
	}
	set.pattern = d
}

func (c *compiler) strings(s shape) stringSet {
	set := stringSet{anyText, anyCount}
	for _, n := range s {
		set.length = set.length.intersect(n.length)
		if f := n.format; f.pattern != nil {
			set.length.max = min(set.length.max, f.maxLength)
			c.narrow(&set, f.pattern(), nil, n, "format")
		}
		if n.pattern != nil {
			d, err := c.pattern(*n.pattern)
			c.narrow(&set, d, err, n, "pattern")
		}
	}
	return set
}

// option is the strings that one shape of a union allows.
type option struct {
	stringSet
	shape shape
}

// stringOptions returns the strings of a union. Those that differ only in lengths that touch are joined, since
// each option that is still possible costs time at every token.
func (c *compiler) stringOptions(shapes []shape) (joined []option) {
	options, rank := make([]option, len(shapes)), map[*dfa]int{}
	for i, s := range shapes {
		options[i] = option{c.strings(s), s}
		rank[options[i].pattern] = i
	}
	slices.SortStableFunc(options, func(a, b option) int {
		return cmp.Or(rank[a.pattern]-rank[b.pattern], cmp.Compare(a.length.min, b.length.min))
	})
	for _, o := range options {
		if n := len(joined) - 1; n >= 0 && joined[n].pattern == o.pattern && o.length.min-1 <= joined[n].length.max {
			joined[n].length.max = max(joined[n].length.max, o.length.max)
		} else if o.length.min <= o.length.max {
			joined = append(joined, o)
		}
	}
	return joined
}

// characters returns the rule for a string's content: in JSON's spelling, or
// raw if a terminator follows it.
func (c *compiler) characters(s shape, set stringSet, terminator string) Rule {
	key := stringKey{set, terminator}
	if rule := c.stringRules[key]; rule != nil {
		return rule
	}
	quoted, sealed := terminator == "", seals(terminator)
	rule, err := newCharacters(&c.work, set.pattern, set.length, quoted, sealed)
	if n := s.find(func(n *node) bool { return n.length.min > 0 }); err != nil && n != nil {
		c.warn(n, "minLength", errors.New("it is too large to combine with a pattern"))
		rule, err = newCharacters(&c.work, set.pattern, bounds{0, set.length.max}, quoted, sealed)
	}
	if err != nil {
		return nothing // the budget is spent, which fails the whole schema
	}
	c.stringRules[key] = rule
	return rule
}

// seals reports whether no plain token can leave a string that ends with a terminator, or else with a quote.
func seals(terminator string) bool { return terminator == "" || !isPlain([]rune(terminator)[0]) }

func (c *compiler) numbers(s shape) (set numbers) {
	for _, n := range s {
		set.low = set.low.tighter(n.numbers.low, lower)
		set.high = set.high.tighter(n.numbers.high, upper)
		if step := n.numbers.step; step != (decimal{}) && !set.addStep(step) {
			c.warn(n, "multipleOf", errTooComplex)
		}
	}
	return set
}

func (c *compiler) number(s shape, integer bool) Rule {
	set, syntax := c.numbers(s), numberSyntax
	if integer {
		syntax = integerSyntax
		if c.Arguments {
			syntax = looseIntegerSyntax
		}
	}
	if set == (numbers{}) {
		return &asciiRule{syntax}
	}
	if integer && !set.addStep(one) {
		c.spend(maxWork) // a step of hundreds of digits
	}
	key := numberKey{set, integer}
	if c.numberRules[key] == nil {
		c.spend(numberWork)
		c.numberRules[key] = newNumber(set, syntax(), integer)
	}
	return c.numberRules[key]
}

// admitted keeps the listed values that also satisfy the shape's other keywords.
func (c *compiler) admitted(s shape, types typeSet, values []jsonv.Value) []jsonv.Value {
	texts, numerals := c.strings(s), c.numbers(s)
	nested := s.find(func(n *node) bool {
		return n.items != nil || n.prefixItems != nil || n.itemCount != anyCount || n.describesMembers()
	})
	return slices.DeleteFunc(values, func(v jsonv.Value) bool {
		size := len(v.String())
		c.spend(4 + size/bytesPerWork)
		switch kind := typeOf(v) & types; kind {
		case 0:
			return true
		case stringType:
			return !texts.contains(v.Str())
		case integerType, fractionType:
			d, ok := parseDecimal(v.Number())
			if !ok && numerals != (numbers{}) {
				c.warn(s[0], "enum", errors.New("a listed number is too long to check against other keywords"))
			}
			return ok && !numerals.contains(d)
		case arrayType, objectType:
			c.spend(size * nodeWork / bytesPerWork) // each element becomes rules of its own
			if nested != nil {
				c.warn(nested, "enum", errors.New("listed arrays and objects are not checked against other keywords"))
			}
		}
		return false
	})
}
