package grammar

import (
	"errors"
	"fmt"
	"math/big"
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

type compiledPattern struct {
	dfa *dfa
	err error
}

func (c *compiler) pattern(text string) (*dfa, error) {
	if len(text) > maxPatternLength {
		return nil, fmt.Errorf("it is longer than %d bytes", maxPatternLength)
	}
	p, ok := c.patterns[text]
	if !ok {
		// One hopeless pattern should not use up what the rest of the schema needs.
		share := min(c.work.left, maxWork/4)
		work := budget{share}
		p.dfa, p.err = compilePattern(&work, text)
		c.spend(share - work.left)
		c.patterns[text] = p
	}
	return p.dfa, p.err
}

// narrow keeps the strings that d matches, or else says why it cannot.
func (c *compiler) narrow(set *stringSet, d *dfa, err error, n *node, keyword string) {
	if err == nil {
		d, err = set.pattern.restrict(&c.work, d, true)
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

// characters returns the rule for a string's content: in JSON's spelling, or
// raw if a terminator follows it.
func (c *compiler) characters(s shape, set stringSet, terminator string) Rule {
	key := stringKey{set, terminator}
	if rule := c.stringRules[key]; rule != nil {
		return rule
	}
	quoted := terminator == ""
	sealed := quoted || !isPlain([]rune(terminator)[0])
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

// addStep keeps only the multiples of step, if their common step is of ordinary size.
func (n *numbers) addStep(step decimal) (ok bool) {
	if n.step != (decimal{}) {
		ratio := new(big.Rat).Quo(step.rat(), n.step.rat())
		common := ratio.Mul(step.rat(), new(big.Rat).SetInt(ratio.Denom()))
		if step, ok = parseDecimal(common.FloatString(len(step.fraction))); !ok {
			return false
		}
	}
	n.step = step
	return true
}

func (c *compiler) number(s shape, integer bool) Rule {
	set := c.numbers(s)
	rule, err := c.numberRule(set, integer)
	if n := s.find(func(n *node) bool { return n.numbers.step != decimal{} }); err != nil && n != nil {
		c.warn(n, "multipleOf", err)
		set.step = decimal{}
		rule, err = c.numberRule(set, integer)
	}
	if err != nil {
		c.spend(maxWork) // bounds of hundreds of digits
	}
	return rule
}

func (c *compiler) numberRule(set numbers, integer bool) (Rule, error) {
	if integer && !set.addStep(one) {
		return nil, errTooComplex
	}
	if set == (numbers{}) {
		return anyNumber, nil
	}
	if c.numberRules[set] == nil {
		d, err := set.dfa(&c.work)
		if err != nil {
			return nil, err
		}
		if c.numberRules[set] = nothing; !d.isEmpty() {
			c.numberRules[set] = &asciiRule{d}
		}
	}
	return c.numberRules[set], nil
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
			return !ok || !numerals.contains(d)
		case arrayType, objectType:
			c.spend(size * nodeWork / bytesPerWork) // each element becomes rules of its own
			if nested != nil {
				c.warn(nested, "enum", errors.New("listed arrays and objects are not checked against other keywords"))
			}
		}
		return false
	})
}
