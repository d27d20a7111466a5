package grammar

import (
	"slices"
	"unicode"
)

// characters matches the content of a string: a counted number of well-formed
// characters that an automaton accepts.
//
// Its position is the automaton's state, the count, and the phase and base of a
// character that is partly spelled. As soon as all that such a character can
// become leads to one state, the position moves there and forgets the base, so
// that few positions differ.
type characters struct {
	pattern *dfa
	length  bounds
	quoted  bool // JSON's escapes apply
	sealed  bool // what follows the string starts with a byte that is not plain

	// nearest[n][state] is the length of the shortest ending that has at least
	// n characters. It is nil for anyText.
	nearest  [][]int32
	farthest int32  // the largest finite value of nearest[0]
	open     []bool // no run of plain characters leaves the pattern from this state

	unbounded *characters // the same without a maximum length, or nil if it has none
}

// decided is the base of a character whose state is already taken.
const decided = -1

func newCharacters(work *budget, pattern *dfa, length bounds, quoted, sealed bool) (Rule, error) {
	c := &characters{pattern: pattern, length: length, quoted: quoted, sealed: sealed}
	if pattern != anyText {
		if err := c.measure(work); err != nil {
			return nil, err
		}
	}
	if length.min > length.max || !c.canFinish(0, 0) {
		return nothing, nil
	}
	if length.max != infinite {
		c.unbounded = new(*c)
		c.unbounded.length.max = infinite
	}
	return c, nil
}

func (s *characters) measure(work *budget) error {
	d, size := s.pattern, 0
	leaks := make([]bool, len(d.edges))
	for state, edges := range d.edges {
		size += len(edges)
		first := rune(0)
		for _, e := range edges {
			leaks[state] = leaks[state] || e.to == noState && hasPlain(first, e.last)
			first = e.last + 1
		}
	}
	if int64(size)*int64(s.length.min) > maxWork/2 || !work.spend(size*int(s.length.min+2)) {
		return errTooComplex
	}
	for _, distance := range d.spread(leaks, hasPlain) {
		s.open = append(s.open, distance == infinite)
	}
	s.nearest = [][]int32{d.distances()}
	for _, distance := range s.nearest[0] {
		if distance != infinite {
			s.farthest = max(s.farthest, distance)
		}
	}
	for n := range s.length.min {
		row := slices.Repeat([]int32{infinite}, len(d.edges))
		for state, edges := range d.edges {
			for _, e := range edges {
				if e.to != noState && s.nearest[n][e.to] != infinite {
					row[state] = min(row[state], s.nearest[n][e.to]+1)
				}
			}
		}
		s.nearest = append(s.nearest, row)
	}
	return nil
}

func hasPlain(first, last rune) bool {
	for r := max(first, ' '); r <= last; r++ {
		if isPlain(r) {
			return true
		}
	}
	return false
}

// canFinish reports whether a match of a permitted length lies ahead.
func (s *characters) canFinish(state, count int32) bool {
	if state == noState || count > s.length.max {
		return false
	}
	if s.nearest == nil {
		return true
	}
	n := s.nearest[max(s.length.min-count, 0)][state]
	return n != infinite && n <= s.length.max-count
}

func (s *characters) enter(c *closure, up *thread) { s.arrive(c, position{}, up) }

func (s *characters) arrive(c *closure, p position, up *thread) {
	if p.phase != between {
		c.wait(s, p, up)
		return
	}
	p.extra = 0
	if p.count < s.length.max {
		c.wait(s, p, up)
	}
	if p.count >= s.length.min && s.pattern.accept[p.at] {
		c.resume(up)
	}
}

func (s *characters) step(c *closure, p position, b byte, up *thread) {
	char, ok := spell(p.phase, p.extra, b, s.quoted)
	if !ok {
		return
	}
	p.phase = char.phase
	if p.extra == decided {
		s.arrive(c, p, up)
		return
	}
	count := s.length.next(p.count)
	edges := s.pattern.edgesFrom(p.at, char.first)
	if edges[0].last >= char.last && char.phase != afterD {
		if s.canFinish(edges[0].to, count) {
			s.arrive(c, position{at: edges[0].to, count: count, extra: decided, phase: p.phase}, up)
		}
		return
	}
	if s.anyFinishes(edges, char.last, count) ||
		char.phase == afterD && s.anyFinishes(s.pattern.edgesFrom(p.at, 0x10000), unicode.MaxRune, count) {
		p.extra = char.first
		s.arrive(c, p, up)
	}
}

// anyFinishes reports whether one of the edges up to last leads on to a match.
func (s *characters) anyFinishes(edges []edge, last rune, count int32) bool {
	for _, e := range edges {
		if s.canFinish(e.to, count) {
			return true
		}
		if e.last >= last {
			break
		}
	}
	return false
}

// plainAllowed returns n if the plain tokens allowed at p are known to be
// exactly those of up to n characters.
func (s *characters) plainAllowed(p position) (n int, known bool) {
	switch {
	case p.phase != between:
		return 0, false
	case s.pattern == anyText:
		room := s.length.max - p.count
		return int(min(room, plainLength)), s.sealed || room >= plainLength
	}
	return plainLength, s.open[p.at] && s.farFromMax(p.count, plainLength)
}

// farFromMax reports whether no token of up to n characters can make the maximum length bind.
func (s *characters) farFromMax(count, n int32) bool {
	return s.length.max-max(count+n, s.length.min) >= s.farthest
}

// samePlain returns the earliest position that allows the same plain tokens as p.
func (s *characters) samePlain(p position) position {
	if s.farFromMax(p.count, plainLength+1) {
		p.count = min(p.count, s.length.min)
	}
	return p
}
