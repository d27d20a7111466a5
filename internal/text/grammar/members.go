package grammar

import (
	"cmp"
	"slices"
)

// member is a listed member of an object.
type member struct {
	keys     []string // its spellings
	value    Rule     // all that follows the key
	required bool
}

// members matches the members of an object, if it has any. A listed one comes at most once.
//
// Its position has a bit in data for each listed member that was written, and counts the others in phase.
// States thus exist only for the orders that are tried. Within a key, it is also a position among literals.
type members struct {
	listed    []member
	other     Rule // an unlisted key and its value
	separator Rule
	memberLimits

	keys  []string // sorted
	owner []int    // for each key, its place in listed
	needs Rule     // matches some text exactly if the members can
}

type memberLimits struct {
	ordered bool  // listed members come in order, and before the others
	most    int32 // in all
	early   int32 // how many others may come while a required one is missing
}

// The places at which members go on, as position.at. Within a key, position.extra is above zero.
const (
	afterMember int32 = iota
	beforeKey
)

func newMembers(listed []member, other, separator Rule, limits memberLimits) Rule {
	m := &members{listed: listed, other: other, separator: separator, memberLimits: limits}
	type key struct {
		text  string
		owner int
	}
	var keys []key
	var required []Rule
	values := []Rule{other}
	for i, listed := range listed {
		for _, text := range listed.keys {
			keys = append(keys, key{text, i})
		}
		if listed.required {
			required = append(required, listed.value)
		}
		values = append(values, listed.value)
	}
	slices.SortFunc(keys, func(a, b key) int { return cmp.Compare(a.text, b.text) })
	for _, k := range slices.Compact(keys) {
		m.keys, m.owner = append(m.keys, k.text), append(m.owner, k.owner)
	}
	m.needs = Sequence(append(required, Choice(values...))...)
	if m.needs == nothing || max(len(required), 1) > int(m.most) {
		return nothing
	}
	return m
}

func (m *members) dropImpossible(impossible func(Rule) bool) {
	for i := range m.listed {
		if impossible(m.listed[i].value) {
			m.listed[i].value = nothing
		}
	}
	if impossible(m.other) {
		m.other = nothing
	}
}

// progress says what may follow the members that were written.
type progress struct {
	*members
	written     string
	missing     int32 // required members
	spare       bool  // there is room for one that is not required
	first, last int   // of the listed members that the order allows next
}

func (m *members) progress(p position) progress {
	g := progress{members: m, written: p.data, last: len(m.listed)}
	count := p.phase
	for i := range m.listed {
		switch {
		case g.has(i):
			count++
			g.first = i + 1
		case m.listed[i].required:
			g.missing++
			g.last = min(g.last, i)
		}
	}
	g.spare = count+g.missing < m.most
	switch {
	case !m.ordered:
		g.first, g.last = 0, len(m.listed)
	case p.phase > 0:
		g.first = len(m.listed)
	}
	return g
}

func (g progress) has(i int) bool { return g.written[i/8]>>(i%8)&1 != 0 }

func (g progress) allows(i int) bool {
	return g.first <= i && i <= g.last && !g.has(i) && g.listed[i].value != nothing && (g.spare || g.listed[i].required)
}

func (m *members) enter(c *closure, up *thread) {
	m.resume(c, position{at: beforeKey, data: string(make([]byte, (len(m.listed)+7)/8))}, up)
}

func (m *members) resume(c *closure, p position, up *thread) {
	g := m.progress(p)
	listed := slices.ContainsFunc(m.owner, g.allows)
	other := m.other != nothing && g.spare && (g.missing == 0 || p.phase < m.early)
	if p.at == afterMember {
		if g.missing == 0 {
			c.resume(up)
		}
		if listed || other {
			p.at = beforeKey
			m.separator.enter(c, c.thread(m, p, up))
		}
		return
	}
	if listed {
		c.wait(m, position{extra: int32(len(m.keys)), phase: p.phase, data: p.data}, up)
	}
	if other {
		// The count stops once it no longer matters, so that later positions are equal.
		if p.phase == 0 || m.most != infinite || g.missing > 0 && m.early != infinite {
			p.phase++
		}
		p.at = afterMember
		m.other.enter(c, c.thread(m, p, up))
	}
}

func (m *members) step(c *closure, p position, b byte, up *thread) {
	p, ok := among(m.keys, p, b)
	if !ok {
		return
	}
	g := m.progress(p)
	if i := m.owner[p.at]; len(m.keys[p.at]) == int(p.count) {
		p.at++
		if g.allows(i) {
			written := []byte(p.data)
			written[i/8] |= 1 << (i % 8)
			m.listed[i].value.enter(c, c.thread(m, position{at: afterMember, phase: p.phase, data: string(written)}, up))
		}
	}
	if slices.ContainsFunc(m.owner[p.at:p.extra], g.allows) {
		c.wait(m, p, up)
	}
}
