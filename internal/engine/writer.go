package engine

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/disk"
	"github.com/idem-llm/idem/internal/engine/prefix"
	"github.com/idem-llm/idem/internal/engine/tier"
)

// writer calls the tier in order, on a goroutine that lives while there is any work.
type writer struct {
	engine  *Engine
	store   tier.Tier
	hasDisk bool
	busy    sync.WaitGroup

	// unreported holds the writes whose end the tree has not been told of. It belongs to the loop.
	unreported []prefix.Job

	mu      sync.Mutex
	queue   []func()
	working bool
}

// openTier opens the tier, and tells the tree what it holds.
func (e *Engine) openTier(hasDisk bool) {
	opts := &e.opts
	store, entries := tier.Open(e.program, tier.Options{
		HostCache: opts.Memory.HostCache, Lost: e.abort,
		Disk: disk.Options{
			Dir: opts.CacheDir, Fingerprint: opts.Fingerprint, Model: opts.Model, Capacity: opts.CacheDisk, FreeDisk: e.machine.freeDisk, Log: opts.Log,
		},
	})
	e.writer = &writer{engine: e, store: store, hasDisk: hasDisk}
	e.tree.Load(entries)
}

func (e *Engine) hasDisk() bool { return e.writer != nil && e.writer.hasDisk }

// dispatch hands the tree's new jobs to the writer.
func (e *Engine) dispatch() {
	w := e.writer
	for _, job := range e.tree.Jobs() {
		if job.Op == prefix.Write {
			w.unreported = append(w.unreported, job)
		}
		w.add(func() { w.do(&job) })
	}
}

func (w *writer) add(task func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, task)
	if !w.working {
		w.working = true
		w.busy.Go(w.work)
	}
}

func (w *writer) work() {
	for {
		w.mu.Lock()
		tasks := w.queue
		w.queue, w.working = nil, len(tasks) > 0
		w.mu.Unlock()
		if len(tasks) == 0 {
			return
		}
		for _, task := range tasks {
			task()
		}
	}
}

func (w *writer) do(job *prefix.Job) {
	e := w.engine
	switch job.Op {
	case prefix.Write:
		written := e.failure() == nil && w.store.Write(&job.Entry, job.Ref.N)
		w.reportGone(false)
		e.post(func() {
			e.tree.Written(w.unreported[0], written)
			w.unreported = w.unreported[1:]
		})
	case prefix.Touch:
		w.store.Touch(&job.Entry)
		w.reportGone(true)
	case prefix.Remove:
		w.store.Remove(&job.Entry)
		w.reportGone(true)
	}
}

func (w *writer) reportGone(wanted bool) {
	gone := w.store.Gone()
	if gone == nil {
		return
	}
	w.engine.post(func() {
		for _, key := range gone {
			w.engine.tree.Gone(key, wanted)
		}
	})
}

// save calls done once all writes so far have reached the disk. Those that wait in host memory go
// one at a time, each behind any new work, since requests wait for that.
func (w *writer) save(done func()) {
	left := math.MaxInt
	var next func()
	next = func() {
		if w.engine.failure() != nil {
			left = 0
		} else {
			left = min(left-1, w.store.SaveOne())
			w.reportGone(false)
		}
		if left > 0 {
			w.add(next)
		} else {
			done()
		}
	}
	w.add(next)
}

func (w *writer) limitHostCache(bytes int64) {
	w.add(func() {
		if w.engine.failure() == nil {
			w.store.Limit(bytes)
			w.reportGone(false)
		}
	})
}

// restore reads a sequence's state from the tier straight into its own pages and slot, while passes go on.
// If anything is missing the sequence waits again, and then resumes from what is left.
func (e *Engine) restore(s *sequence) {
	entries, numbers := make([]disk.Entry, len(s.reads)), make([]int, len(s.reads))
	for i, p := range s.reads {
		entries[i], numbers[i] = p.Entry, p.Ref.N
	}
	go func() {
		read := e.writer.store.Read(entries, numbers)
		e.post(func() {
			s.reads = nil
			if !slices.Contains(read, false) {
				s.cursor.Publish(s.keys()[:s.pos-s.pos%backend.PageTokens], s.pages, time.Now())
				return
			}
			for i, ok := range read {
				if !ok {
					e.tree.Gone(entries[i].Key(), true)
				}
			}
			e.requeue(s)
		})
	}()
}
