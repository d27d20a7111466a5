package engine

import (
	"context"
	"slices"
	"time"
)

// save is a caller of Save that waits for the disk.
type save struct {
	writes int64 // it is done when the tree has been told of the end of so many
	done   chan struct{}
}

// Save writes the cache to disk, with all that running requests have computed, and returns when that
// is done or ctx ends. The requests go on meanwhile. A disk that takes nothing is logged, as ever.
func (e *Engine) Save(ctx context.Context) error {
	if e.writer == nil {
		return nil
	}
	done := make(chan struct{})
	e.post(func() { e.beginSave(done) })
	select {
	case <-done:
	case <-e.stopped: // which saves too
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// beginSave has each running sequence leave its state to the cache, since only state that nobody is
// changing can be written. They resume from there before the next pass.
func (e *Engine) beginSave(done chan struct{}) {
	for _, s := range slices.Clone(e.running) {
		if s.cursor != nil && s.reads == nil {
			e.bequeath(s)
			e.requeue(s)
		}
	}
	e.tree.Flush(time.Now())
	e.saves = append(e.saves, save{e.tree.Counts().WritesBegun, done})
}

func (e *Engine) endSaves() {
	for len(e.saves) > 0 && e.saves[0].writes <= e.tree.Counts().WritesEnded {
		close(e.saves[0].done)
		e.saves = e.saves[1:]
	}
}
