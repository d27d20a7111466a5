package grammar

import "slices"

func (a *automaton) computeMask(s *state, v *Vocabulary) []uint64 {
	mask := newBitset(v.size)
	a.addPlain(mask, s, v)
	a.walk(mask, s.id, &v.other)
	if s.canEnd {
		mask.addAll(v.ends)
	}
	if s.free {
		mask.addAll(v.silent)
	}
	if slices.Equal(mask, v.all) {
		return nil
	}
	a.maskBytes += 8 * len(mask)
	return mask
}

// addPlain adds the plain tokens that a state allows. It walks their trie only
// for threads that have no shorter way.
func (a *automaton) addPlain(mask bitset, s *state, v *Vocabulary) {
	var rest, sealed []*thread
	for _, t := range s.threads {
		length, known := 0, false
		switch rule := t.rule.(type) {
		case *freeText:
			length, known = plainLength, rule.takesAllPlain(t.position)
		case *characters:
			if length, known = rule.plainAllowed(t.position); !known && rule.sealed {
				sealed = append(sealed, t)
				continue
			}
		}
		if !known {
			rest = append(rest, t)
			continue
		}
		if mask.addAll(v.plainUpTo[length]); length == plainLength {
			return
		}
	}
	for _, t := range sealed {
		mask.addAll(a.sealedMask(t, v))
	}
	a.begin()
	a.waiting = append(a.waiting, rest...)
	if from := a.finish(); from != dead {
		a.walk(mask, from, &v.plain)
	}
}

// sealedMask returns the plain tokens that a string allows. None of them can
// leave it, so the answer holds wherever the string stands.
func (a *automaton) sealedMask(t *thread, v *Vocabulary) bitset {
	rule := t.rule.(*characters)
	a.begin()
	a.wait(rule, rule.samePlain(t.position), nil)
	id := a.finish()
	s := a.states[id]
	if s.plainMask == nil {
		s.plainMask = newBitset(v.size)
		a.maskBytes += 8 * len(s.plainMask)
		a.walk(s.plainMask, id, &v.plain)
	}
	return s.plainMask
}

// walk adds the tokens of a trie that the automaton can read from a state.
func (a *automaton) walk(mask bitset, from int32, t *trie) {
	path := make([]int32, t.height+1)
	path[0] = from
	nodes, next := t.nodes, a.next
	for i := 0; i < len(nodes); {
		node := &nodes[i]
		depth, b := node.edge>>8, byte(node.edge)
		to := next[int(path[depth])<<8|int(b)]
		if to == unknown {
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
