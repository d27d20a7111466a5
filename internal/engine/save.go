package engine

import (
	"context"
	"slices"
	"time"
)

// Save writes the cache to disk, with all that running requests have computed, and returns when that
// is done or ctx ends. The requests go on meanwhile. A disk that takes nothing is logged, as ever.
// An engine that has failed saves nothing, and returns the cause.
func (e *Engine) Save(ctx context.Context) error {
	if !e.hasDisk() {
		return e.failure()
	}
	done := make(chan struct{})
	e.postAwaited(func() { e.beginSave(done) })
	select {
	case <-done:
	case <-e.stopped: // which saves too
	case <-ctx.Done():
		return ctx.Err()
	}
	return e.failure()
}

// beginSave has each running sequence leave its state to the cache, since only state that nobody is
// changing can be written. They resume from there before the next pass.
func (e *Engine) beginSave(done chan struct{}) {
	for _, s := range slices.Clone(e.running) {
		if s.cursor != nil && s.reads == nil {
			e.cacheState(s)
			e.requeue(s)
		}
	}
	e.flush(time.Now(), func() { close(done) })
}

// flush writes to disk what has not been used since the given time. It then calls done, on any goroutine.
func (e *Engine) flush(idleSince time.Time, done func()) {
	if !e.hasDisk() {
		done()
		return
	}
	e.tree.Flush(idleSince)
	e.dispatch()
	e.writer.save(done)
}

func (e *Engine) shutDown() {
	e.maintenance.stop()
	if e.writer == nil {
		return
	}
	// A page that was replaced while it was being written needs a second write.
	for range 2 {
		e.flush(time.Now(), func() {})
		e.writer.busy.Wait()
		e.takePosted()
	}
	e.dispatch()
	e.writer.busy.Wait()
	e.writer.store.Close()
}
