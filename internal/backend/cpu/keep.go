package cpu

import (
	"errors"
	"fmt"
	"math"

	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/base/mem"
)

// drafted is the draft rows of one run of the last pass.
type drafted struct {
	slot        int
	first, rows int // in the logs
	keep        int
	position    int // of the first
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
	if c.entry == &c.main && c.limits.Drafts > 0 {
		c.keep(&log.buffer, 4*width*c.limits.Drafts)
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
	runs  []drafted
}

type replayPart struct {
	replayer
	index int
}

func (j *replayJob) task(w *worker, i int) {
	part := j.parts[i%len(j.parts)]
	part.replay(w, &j.runs[i/len(j.parts)], part.index)
}

func (p *program) Keep(rows []int) error {
	if p.pool == nil {
		return errClosed
	}
	if len(rows) != len(p.keepable) {
		return errors.New("draft rows can be kept only once, straight after their pass, with a count for each run")
	}
	j := &p.replaying
	j.runs = j.runs[:0]
	for i, d := range p.keepable {
		if d.keep = rows[i]; d.keep < 0 || d.keep > d.rows {
			return fmt.Errorf("run %d of the batch: cannot keep %d of %d draft rows", i, d.keep, d.rows)
		}
		if d.keep > 0 {
			d.position = p.positions[p.runs[i].firstRow+p.runs[i].firm]
			j.runs = append(j.runs, d)
		}
	}
	p.keepable = p.keepable[:0]
	return p.pool.run(j, len(j.runs)*len(j.parts))
}
