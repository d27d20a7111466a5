package cpu

import (
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/base/mem"
)

// drafted is the draft rows of one run of the last pass.
type drafted struct {
	slot     int
	first    int // in the logs
	position int // of the first
	keep     int
}

// replayer is a stage that logs what draft rows would do to its whole plane.
type replayer interface {
	// parts is the number of independent pieces of one slot's plane.
	parts() int
	// replay advances one of them through the rows that are kept.
	replay(w *worker, d *drafted, part int)
}

// draftLog has a row for each draft row of a pass. It outlives the pass, like the logits.
type draftLog struct {
	*buffer // nil if nothing can be kept
	width   int
}

// addLog gives the stage that is being built a log.
func (c *compiler) addLog(s replayer, width int) draftLog {
	log := draftLog{width: width}
	if c.entry == c.entries[0] && c.limits.Drafts > 0 {
		c.useBuffer(&log.buffer, 4*width*c.limits.Drafts)
		log.last = math.MaxInt
		for part := range s.parts() {
			c.replaying.parts = append(c.replaying.parts, replayPart{s, part})
		}
	}
	return log
}

func (l draftLog) from(row, column int) kernel.Rows {
	return kernel.Rows{Data: mem.As[float32](l.bytes), Stride: l.width}.From(row, column)
}

// replayJob covers every whole plane at once, since replays do not depend on each other.
type replayJob struct {
	parts []replayPart
	runs  []drafted // from the end of a pass, all of its runs; during Keep, those that keep some rows
	rows  []int     // the draft rows of each, until Keep
}

type replayPart struct {
	replayer
	index int
}

func (j *replayJob) task(w *worker, i int) {
	part := j.parts[i%len(j.parts)]
	part.replay(w, &j.runs[i/len(j.parts)], part.index)
}

// offer lets Keep follow the pass that has these runs.
func (j *replayJob) offer(runs []run) {
	j.runs, j.rows = j.runs[:0], j.rows[:0]
	for _, r := range runs {
		j.runs, j.rows = append(j.runs, drafted{slot: r.Slot, first: r.firstDraft, position: r.Start + r.committed}), append(j.rows, r.Drafts)
	}
}

func (p *program) Keep(rows []int) error {
	if p.workers == nil {
		return errClosed
	}
	j := &p.replaying
	if err := backend.CheckKeep(rows, j.rows); err != nil {
		return err
	}
	for i, keep := range rows {
		j.runs[i].keep = keep
	}
	j.runs, j.rows = slices.DeleteFunc(j.runs[:len(rows)], func(d drafted) bool { return d.keep == 0 }), j.rows[:0]
	return p.workers.run(j, len(j.runs)*len(j.parts))
}
