package cpu

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// job is a set of independent tasks.
type job interface {
	task(w *worker, i int)
}

// pool runs jobs on the caller's goroutine and on its helpers.
//
// Each worker gets a contiguous share of the tasks, so that it reads one long stream of weights, and
// takes from the end of the others' when it is done. A job ends when its tasks have, so nobody waits
// for a helper that the system has not scheduled.
type pool struct {
	workers           []*worker
	job               job // read only by whoever holds one of its tasks
	unfinished        atomic.Int64
	failure           atomic.Pointer[error]
	started, finished signal
	closed            atomic.Bool
	helpers           sync.WaitGroup
}

type worker struct {
	share   atomic.Uint64 // next<<32 | end
	_       [120]byte     // keeps others' reads of share away from the rest
	index   int
	scratch []float32
	encoded []byte
	inputs  [][]float32
}

func newPool(threads int) *pool {
	p := &pool{}
	p.started.wake.L, p.finished.wake.L = new(sync.Mutex), new(sync.Mutex)
	for i := range threads {
		p.workers = append(p.workers, &worker{index: i})
	}
	for _, w := range p.workers[1:] {
		p.helpers.Go(func() {
			for seen := p.started.await(0); !p.closed.Load(); seen = p.started.await(seen) {
				p.work(w)
			}
		})
	}
	return p
}

func (p *pool) close() {
	p.closed.Store(true)
	p.started.raise()
	p.helpers.Wait()
}

// run returns when all tasks have ended; a task that panicked is an error.
func (p *pool) run(j job, tasks int) error {
	p.job = j
	if tasks <= 1 || len(p.workers) == 1 {
		p.perform(p.workers[0], 0, tasks)
	} else {
		seen := p.finished.count.Load()
		p.unfinished.Store(int64(tasks))
		for i, w := range p.workers {
			w.share.Store(uint64(i*tasks/len(p.workers))<<32 | uint64((i+1)*tasks/len(p.workers)))
		}
		p.started.raise()
		p.work(p.workers[0])
		p.finished.await(seen)
	}
	if p.failure.Load() != nil {
		return *p.failure.Swap(nil)
	}
	return nil
}

func (p *pool) work(w *worker) {
	done := 0
	for i := range p.workers {
		owner := p.workers[(w.index+i)%len(p.workers)]
		for {
			from, to := owner.take(owner != w)
			if from == to {
				break
			}
			p.perform(w, from, to)
			done += to - from
		}
	}
	if done > 0 && p.unfinished.Add(-int64(done)) == 0 {
		p.finished.raise()
	}
}

func (p *pool) perform(w *worker, from, to int) {
	defer func() {
		if cause := recover(); cause != nil {
			p.failure.Store(new(fmt.Errorf("a compute task failed: %v", cause)))
		}
	}()
	for i := from; i < to; i++ {
		p.job.task(w, i)
	}
}

// take claims the next task of w's share, or, for another worker, the last quarter of it.
func (w *worker) take(stealing bool) (from, to int) {
	for {
		share := w.share.Load()
		next, end := int(share>>32), int(uint32(share))
		if next == end {
			return 0, 0
		}
		from, to, rest := next, next+1, share+1<<32
		if stealing {
			count := (end - next + 3) / 4
			from, to, rest = end-count, end, share-uint64(count)
		}
		if w.share.CompareAndSwap(share, rest) {
			return from, to
		}
	}
}

// signal is a counter that can be waited for.
type signal struct {
	_        [64]byte
	count    atomic.Uint32
	sleepers atomic.Int32
	wake     sync.Cond
}

const (
	spinsPerCheck = 1024
	// spinTime outlasts the gap between two passes of a stream, and is all that an idle server burns.
	spinTime = time.Millisecond
)

func (s *signal) raise() {
	s.count.Add(1)
	if s.sleepers.Load() > 0 {
		s.wake.L.Lock()
		s.wake.Broadcast()
		s.wake.L.Unlock()
	}
}

// await returns the count once it differs from seen.
func (s *signal) await(seen uint32) uint32 {
	var start time.Time
	for {
		for range spinsPerCheck {
			if count := s.count.Load(); count != seen {
				return count
			}
			pause()
		}
		if start.IsZero() {
			start = time.Now()
			continue
		}
		if time.Since(start) > spinTime {
			break
		}
		runtime.Gosched() // whoever we wait for may need our place
	}
	s.wake.L.Lock()
	defer s.wake.L.Unlock()
	s.sleepers.Add(1)
	for s.count.Load() == seen {
		s.wake.Wait()
	}
	s.sleepers.Add(-1)
	return s.count.Load()
}
