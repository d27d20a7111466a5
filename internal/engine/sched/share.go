// Package sched is the engine's policy, with no clock of its own: how a pass is shared, how much is drafted,
// and where a sequence takes snapshots.
package sched

// oldestEvery is how often the oldest prompt goes first, so that shorter ones cannot starve it.
const oldestEvery = 4

// Sharing divides the rows of a pass.
type Sharing struct {
	Chunk      int // most prompt rows
	Width      int // most rows
	Saturation int // about the fewest prompt rows that keep the backend's arithmetic busy
}

// Share fills grants with the rows that each sequence runs in pass number pass. wants holds the rows
// that each could run, oldest first. There are at most Width of them.
//
// A single row always runs. Prompts share Chunk rows, the shortest first. While anyone is about to
// get a token, they share only a quarter of it, which keeps that wait short.
func (s Sharing) Share(grants, wants []int, pass int64) {
	left, width := s.Chunk, s.Width
	for i, want := range wants {
		grants[i] = 0
		if want == 1 {
			grants[i] = 1
			width--
		}
		if want > 0 && want <= s.Saturation {
			left = min(s.Chunk, max(s.Chunk/4, s.Saturation))
		}
	}
	left = min(left, width)
	for oldest := pass%oldestEvery == oldestEvery-1; left > 0; oldest = false {
		next := -1
		for i, want := range wants {
			if want > 0 && grants[i] == 0 && (next < 0 || (!oldest && want < wants[next])) {
				next = i
			}
		}
		if next < 0 {
			return
		}
		grants[next] = min(wants[next], left)
		left -= grants[next]
	}
}
