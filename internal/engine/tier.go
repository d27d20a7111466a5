package engine

import (
	"slices"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/disk"
	"github.com/idem-llm/idem/internal/engine/prefix"
)

// writer does the tree's jobs in order, on a goroutine that lives while there are any.
type writer struct {
	engine *Engine
	store  disk.Tier
	busy   sync.WaitGroup

	// unreported holds the writes whose end the tree has not been told of. It belongs to the loop.
	unreported []prefix.Job

	mu      sync.Mutex
	queue   []prefix.Job
	working bool
}

// openTier opens the disk tier, and tells the tree what it holds.
func (e *Engine) openTier() {
	opts := &e.opts
	store, entries := disk.OpenTier(e.program, disk.Options{
		Dir: opts.CacheDir, Fingerprint: opts.Fingerprint, Model: opts.Model, Capacity: opts.CacheDisk, FreeDisk: e.machine.freeDisk, Log: opts.Log,
	})
	e.writer = &writer{engine: e, store: store}
	e.tree.Load(entries)
}

// dispatch hands the tree's new jobs to the writer.
func (e *Engine) dispatch() {
	jobs := e.tree.Jobs()
	if len(jobs) == 0 {
		return
	}
	w := e.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, job := range jobs {
		if job.Op == prefix.Write {
			w.unreported = append(w.unreported, job)
		}
	}
	w.queue = append(w.queue, jobs...)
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
		for i := range tasks {
			w.do(&tasks[i])
		}
	}
}

func (w *writer) do(t *prefix.Job) {
	e := w.engine
	written := false
	switch t.Op {
	case prefix.Write:
		written = w.store.Write(&t.Entry, t.Ref.N)
	case prefix.Touch:
		w.store.Touch(&t.Entry)
	case prefix.Remove:
		w.store.Remove(&t.Entry)
	}
	gone, isWrite := w.store.Gone(), t.Op == prefix.Write
	if !isWrite && gone == nil {
		return
	}
	e.post(func() {
		for _, key := range gone {
			e.tree.Gone(key, !isWrite)
		}
		if isWrite {
			e.tree.Written(w.unreported[0], written)
			w.unreported = w.unreported[1:]
		}
	})
}

// restore reads a sequence's state from disk straight into its own pages and slot, while passes go on.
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
				s.cursor.Publish(s.tokens[:s.pos-s.pos%backend.PageTokens], s.pages, time.Now())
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
