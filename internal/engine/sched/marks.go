package sched

import (
	"cmp"
	"slices"
)

const (
	// Spacing is the most tokens between two snapshots while there is room.
	Spacing = 1024
	// minSpacing keeps the copies at short messages from slowing a prompt down.
	minSpacing = 128
)

// Mark is a position at which a sequence wants a snapshot.
type Mark struct {
	Position int
	Needed   bool // a later prompt is expected to resume here; else it is taken only if there is room
	Branch   bool // prompts were seen to part here
}

// Insert adds a mark to a list in rising order, merging it with one at the same position.
func Insert(marks []Mark, m Mark) []Mark {
	i, found := slices.BinarySearchFunc(marks, m.Position, func(m Mark, p int) int { return cmp.Compare(m.Position, p) })
	if !found {
		return slices.Insert(marks, i, m)
	}
	marks[i].Needed = marks[i].Needed || m.Needed
	marks[i].Branch = marks[i].Branch || m.Branch
	return marks
}

// Marks places the snapshots of a prompt that resumes at start. needed and boundaries, the ends of
// messages, are in rising order; the last of needed is the prompt's end.
func Marks(start int, needed []Mark, boundaries []int) []Mark {
	var marks []Mark
	last := start
	for _, m := range needed {
		if m.Position <= start {
			continue
		}
		for {
			for len(boundaries) > 0 && boundaries[0] < last+minSpacing {
				boundaries = boundaries[1:]
			}
			next := last + Spacing
			if len(boundaries) > 0 {
				next = min(next, boundaries[0])
			}
			if next >= m.Position {
				break
			}
			marks, last = append(marks, Mark{Position: next}), next
		}
		marks, last = append(marks, m), m.Position
	}
	return marks
}
