// Package sched is the engine's policy, with no clock of its own: how a pass is shared, how much is drafted,
// and where a sequence takes snapshots.
package sched

const (
	// briefRows is about the fewest prompt rows that keep a CPU's arithmetic busy.
	briefRows = 64
	// oldestEvery is how often the oldest prompt goes first, so that shorter ones cannot starve it.
	oldestEvery = 4
)

// Share fills grants with the rows that each sequence runs in pass number pass. wants holds the rows
// that each could run, oldest first. The pass has at most width rows, and there are no more sequences than that.
//
// A single row always runs. Prompts share chunk rows, the shortest first. While anyone is about to
// get a token, they share only a quarter of it, which keeps that wait short.
func Share(grants, wants []int, chunk, width int, pass int64) {
	left := chunk
	for i, want := range wants {
		grants[i] = 0
		if want == 1 {
			grants[i] = 1
			width--
		}
		if want > 0 && want <= briefRows {
			left = min(chunk, max(chunk/4, briefRows))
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
