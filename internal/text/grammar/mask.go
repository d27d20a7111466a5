package grammar

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// maxSealed is how many strings get a mask each, to be used again elsewhere. More share one walk.
	maxSealed = 8
	// countedGroup is how many counting threads share a walk, in which each character makes new ones.
	countedGroup = 64
)

// mask returns the tokens that a state allows, or nil for all.
func (a *automaton) mask(s *state, v *Vocabulary) []uint64 {
	s = a.adopt(s)
	if s.hasMask {
		return s.mask
	}
	// A mask is the union of the threads' masks, so threads that count characters can be treated apart.
	leading, outdone := byRoom(s.threads)
	steady, counted := a.uncount(leading, v.height())
	mask := newBitset(v.size)
	if slices.Equal(steady, s.threads) {
		a.addText(mask, s, v)
		if s.canEnd {
			mask.addAll(v.ends)
		}
		if s.free {
			mask.addAll(v.silent)
		}
		return a.keepMask(s, mask, v)
	}
	if base := a.stateOf(steady, s.canEnd); base != nil {
		known := a.mask(base, v)
		if known == nil || len(counted)+len(outdone) == 0 {
			return known
		}
		copy(mask, known)
	}
	for group := range slices.Chunk(counted, countedGroup) {
		a.addText(mask, a.stateOf(group, false), v)
	}
	steady, counted = a.uncount(outdone, v.quoted.height)
	for _, group := range append(slices.Collect(slices.Chunk(counted, countedGroup)), steady) {
		if len(group) > 0 {
			a.walk(mask, a.stateOf(group, false), &v.quoted)
		}
	}
	return a.keepMask(s, mask, v)
}

// byRoom sets apart the bounded JSON strings that another of the same pattern outdoes in room. They can add
// only tokens that leave the string.
func byRoom(threads []*thread) (leading, outdone []*thread) {
	type place struct {
		pattern *dfa
		position
	}
	roomiest := map[place]*thread{}
	room := func(t *thread) int32 { return t.rule.(*characters).length.max - t.count }
	for _, t := range threads {
		text, isString := t.rule.(*characters)
		if !isString || text.unbounded == nil || !text.quoted || t.count < text.length.min && text.pattern != anyText {
			leading = append(leading, t)
			continue
		}
		key := place{text.pattern, t.position}
		best := roomiest[key]
		if best == nil || room(t) > room(best) {
			roomiest[key], t = t, best
		}
		if t != nil {
			outdone = append(outdone, t)
		}
	}
	best := slices.SortedFunc(maps.Values(roomiest), func(a, b *thread) int { return cmp.Compare(a.id, b.id) })
	return append(leading, best...), outdone
}

// uncount lifts the maximum length from strings that no token of some bytes can take near it. They are
// then the same at every count, and only those that remain counted need new work at each token.
func (a *automaton) uncount(threads []*thread, bytes int) (steady, counted []*thread) {
	copies := map[*thread]*thread{}
	for _, t := range threads {
		text, isString := t.rule.(*characters)
		switch {
		case !isString || text.unbounded == nil:
			steady = append(steady, t)
		case t.count >= text.length.min && text.farFromMax(t.count, int32(bytes+1)):
			p := t.position
			p.count = text.length.min
			steady = append(steady, a.thread(text.unbounded, p, a.current(t.up, copies)))
		default:
			counted = append(counted, t)
		}
	}
	return steady, counted
}

func (a *automaton) keepMask(s *state, mask bitset, v *Vocabulary) []uint64 {
	if slices.Equal(mask, v.all) {
		mask = nil
	}
	s = a.adopt(s)
	s.mask, s.hasMask = mask, true
	a.bytes += 8 * len(mask)
	return mask
}

// addText adds the tokens whose text a state allows.
func (a *automaton) addText(mask bitset, s *state, v *Vocabulary) {
	a.addPlain(mask, s, v)
	a.walk(mask, s, &v.other)
}

// addPlain adds the plain tokens that a state allows. It walks their trie only
// for threads that have no shorter way.
func (a *automaton) addPlain(mask bitset, s *state, v *Vocabulary) {
	var rest, sealed []*thread
	longest := 0
	for _, t := range s.threads {
		length, known := 0, false
		switch rule := t.rule.(type) {
		case *freeText:
			length, known = plainLength, rule.takesAllPlain(t.position)
		case *characters:
			length, known = rule.plainAllowed(t.position)
			if !known && rule.sealed && len(sealed) < maxSealed {
				sealed = append(sealed, t)
				continue
			}
		}
		if known {
			longest = max(longest, length)
		} else {
			rest = append(rest, t)
		}
	}
	mask.addAll(v.plainUpTo[longest])
	if longest == plainLength {
		return
	}
	for _, t := range sealed {
		mask.addAll(a.sealedMask(t, v))
	}
	if len(rest) > 0 {
		a.walk(mask, a.stateOf(rest, false), &v.plain)
	}
}

// sealedMask returns the plain tokens that a string allows. None of them can
// leave it, so the answer holds wherever the string stands.
func (a *automaton) sealedMask(t *thread, v *Vocabulary) bitset {
	rule := t.rule.(*characters)
	s := a.stateOf([]*thread{a.thread(rule, rule.samePlain(t.position), nil)}, false)
	if s.plainMask == nil {
		mask := newBitset(v.size)
		a.walk(mask, s, &v.plain)
		s = a.adopt(s)
		s.plainMask = mask
		a.bytes += 8 * len(mask)
	}
	return s.plainMask
}

// walk adds the tokens of a trie that the automaton can read from a state.
func (a *automaton) walk(mask bitset, from *state, t *trie) {
	path := make([]int32, t.height+1)
	path[0] = a.adopt(from).id
	nodes, next := t.nodes, a.next
	for i := 0; i < len(nodes); {
		node := &nodes[i]
		depth, b := node.edge>>8, byte(node.edge)
		to := next[int(path[depth])<<8|int(b)]
		if to == unknown {
			a.trim(path[:depth+1])
			to = a.step(path[depth], b)
			next = a.next
		}
		if to == dead {
			i = int(node.after)
			continue
		}
		path[depth+1] = to
		if node.token >= 0 {
			mask.add(node.token)
		}
		i++
	}
}
