// Package grammar restricts what a model may write.
//
// A Rule describes a set of byte strings. New joins one to a Vocabulary, and a
// Matcher then says which tokens may come next. Every allowed token leaves a
// text that can still be completed, and the answer depends only on the bytes so
// far, never on how they were cut into tokens or on what is cached.
package grammar

import (
	"slices"
	"sort"
	"sync"
)

// Rule is a set of texts. Rules are immutable and may be shared.
type Rule interface {
	// enter starts the rule; up goes on once it is complete.
	enter(c *closure, up *thread)
}

// Unbounded is the maximum of a Repeat that has none.
const Unbounded = -1

// nothing matches no text at all.
var nothing Rule = &choice{}

// literals matches any one of some texts, which are sorted and distinct. Its
// position is the range of those that agree on the first count bytes.
type literals struct{ texts []string }

// Literal matches exactly one of the texts.
func Literal(texts ...string) Rule {
	if len(texts) == 0 {
		return nothing
	}
	return &literals{slices.Compact(slices.Sorted(slices.Values(texts)))}
}

func (l *literals) enter(c *closure, up *thread) {
	l.arrive(c, position{extra: int32(len(l.texts))}, up)
}

func (l *literals) arrive(c *closure, p position, up *thread) {
	if len(l.texts[p.at]) == int(p.count) {
		c.resume(up)
		p.at++
	}
	if p.at < p.extra {
		c.wait(l, p, up)
	}
}

func (l *literals) step(c *closure, p position, b byte, up *thread) {
	if next, ok := among(l.texts, p, b); ok {
		l.arrive(c, next, up)
	}
}

// among narrows a position among sorted texts to those that go on with b, if any do.
func among(sorted []string, p position, b byte) (position, bool) {
	texts := sorted[p.at:p.extra]
	if b < texts[0][p.count] || b > texts[len(texts)-1][p.count] {
		return p, false
	}
	first := sort.Search(len(texts), func(i int) bool { return texts[i][p.count] >= b })
	end := sort.Search(len(texts), func(i int) bool { return texts[i][p.count] > b })
	p.at, p.extra, p.count = p.at+int32(first), p.at+int32(end), p.count+1
	return p, first < end
}

type sequence struct{ parts []Rule }

// Sequence matches its parts one after another.
func Sequence(parts ...Rule) Rule {
	if slices.Contains(parts, nothing) {
		return nothing
	}
	return &sequence{slices.Clone(parts)}
}

func (s *sequence) enter(c *closure, up *thread) { s.resume(c, position{}, up) }

func (s *sequence) resume(c *closure, p position, up *thread) {
	switch rest := s.parts[p.at:]; len(rest) {
	case 0:
		c.resume(up)
	case 1:
		rest[0].enter(c, up)
	default:
		rest[0].enter(c, c.thread(s, position{at: p.at + 1}, up))
	}
}

type choice struct{ options []Rule }

// Choice matches any one of its options.
func Choice(options ...Rule) Rule {
	options = slices.DeleteFunc(slices.Clone(options), func(r Rule) bool { return r == nothing })
	switch len(options) {
	case 0:
		return nothing
	case 1:
		return options[0]
	}
	return &choice{options}
}

// Optional matches the rule or the empty text.
func Optional(r Rule) Rule { return Choice(Sequence(), r) }

func (ch *choice) enter(c *closure, up *thread) {
	for _, option := range ch.options {
		option.enter(c, up)
	}
}

// bounds are the limits of a count.
type bounds struct{ min, max int32 }

const infinite = 1<<31 - 1

var anyCount = bounds{0, infinite}

func (b bounds) intersect(other bounds) bounds {
	return bounds{max(b.min, other.min), min(b.max, other.max)}
}

// next counts one more. Where only the minimum matters the count stops there,
// so that later positions are equal and share their masks.
func (b bounds) next(count int32) int32 {
	if b.max == infinite {
		return min(count+1, b.min)
	}
	return count + 1
}

// less returns the bounds of what remains after n.
func (b bounds) less(n int32) bounds {
	if b.max != infinite {
		b.max -= n
	}
	return bounds{max(b.min-n, 0), b.max}
}

type repeat struct {
	body Rule
	bounds
}

// Repeat matches the rule from least to most times; most may be Unbounded.
// It counts, so large bounds cost nothing.
func Repeat(r Rule, least, most int) Rule {
	if most == Unbounded {
		most = infinite
	}
	return repeatWithin(r, bounds{int32(min(least, infinite-1)), int32(min(most, infinite))})
}

func repeatWithin(r Rule, b bounds) Rule {
	if b.min > b.max || r == nothing && b.min > 0 {
		return nothing
	}
	return &repeat{r, b}
}

func (r *repeat) enter(c *closure, up *thread) { r.resume(c, position{}, up) }

func (r *repeat) resume(c *closure, p position, up *thread) {
	if p.count >= r.min {
		c.resume(up)
	}
	if p.count < r.max {
		r.body.enter(c, c.thread(r, position{count: r.next(p.count)}, up))
	}
}

// shared is a rule that many readings may enter at the same byte, and that may contain itself. It is
// entered once for them all. Its body must not match the empty text.
type shared struct{ body Rule }

func (s *shared) enter(c *closure, up *thread) { c.postpone(s, up) }

// lazy is a rule that is built when a matcher first comes near it. It must match some text.
type lazy struct {
	rule  func() Rule
	bytes int // at most, once it is built
}

func (l *lazy) enter(c *closure, up *thread) { l.rule().enter(c, up) }

type watched struct {
	body    Rule
	reached func()
}

// Watch calls reached, once, when a matcher first comes near the rule.
func Watch(r Rule, reached func()) Rule { return &watched{r, sync.OnceFunc(reached)} }

func (w *watched) enter(c *closure, up *thread) {
	w.reached()
	w.body.enter(c, up)
}
