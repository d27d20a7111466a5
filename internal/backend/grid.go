package backend

import "slices"

// Grid is the tokens of one image, which lie row by row from a position on.
type Grid struct{ Start, Rows, Columns int }

// Axis is what a rotary pair turns by.
type Axis uint8

// The axes. In a sequence without grids they are all the token's position.
const (
	Position Axis = iota
	Time
	Height
	Width
)

// Coordinates are where a token lies along each Axis.
type Coordinates [4]int

// Coordinates locates a token of the run's sequence. Text counts on along all three axes. An image's tokens
// keep the count at its start, plus their row in Height and their column in Width, and its longer side
// then adds to the count.
func (r *Run) Coordinates(position int) Coordinates {
	count := position
	for _, g := range r.Grids {
		i := position - g.Start
		if i < 0 {
			break
		}
		if i < g.Rows*g.Columns {
			count -= i
			return Coordinates{position, count, count + i/g.Columns, count + i%g.Columns}
		}
		count -= g.Rows*g.Columns - max(g.Rows, g.Columns)
	}
	return Coordinates{position, count, count, count}
}

// inOrder reports whether grids follow one another, and each fits in a context.
func inOrder(grids []Grid, context int) bool {
	end := 0
	for _, g := range grids {
		if g.Start < end || g.Start > context || min(g.Rows, g.Columns) < 1 || g.Rows > context/g.Columns {
			return false
		}
		end = g.Start + g.Rows*g.Columns
	}
	return true
}

func axesFit(axes []Axis, pairs int) bool {
	return axes == nil || len(axes) == pairs && pairs > 0 && slices.Max(axes) <= Width
}
