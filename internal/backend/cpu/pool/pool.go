// Package pool spreads the tasks of one job at a time over threads, with little delay between jobs.
package pool

import (
	"sync"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/base/mem"
)

// Job is a set of independent tasks.
type Job interface {
	// Task runs task i. No two tasks run at once with the same worker, which is below Pool.Threads.
	Task(worker, i int)
}

// Pool runs jobs on the caller's goroutine and on its helpers. Several goroutines may use it, and their
// jobs take turns.
//
// Each worker gets a contiguous share of the tasks, so that it reads one long stream of weights, and
// takes from the end of the others' when it is done. A job ends when its tasks have, so nobody waits
// for a helper that the system has not scheduled.
type Pool struct {
	shares []share
	job    Job // read only by whoever holds one of its tasks
	closed atomic.Bool

	_       [128]byte // keeps what is written often away from what every task reads
	turn    sync.Mutex
	users   int
	helpers sync.WaitGroup
	failure atomic.Pointer[error]

	unfinished        atomic.Int64
	started, finished signal
}

// share is the tasks that one worker has left.
type share struct {
	tasks atomic.Uint64 // next<<32 | end
	_     [120]byte
}

// New returns a pool of so many threads, the caller's included.
func New(threads int) *Pool {
	p := &Pool{shares: make([]share, threads)}
	p.started.wake.L, p.finished.wake.L = new(sync.Mutex), new(sync.Mutex)
	return p
}

// Threads is the number of workers.
func (p *Pool) Threads() int { return len(p.shares) }

// Join adds a user. The helpers exist only while there is one.
func (p *Pool) Join() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.users++
	if p.users > 1 {
		return
	}
	p.closed.Store(false)
	first := p.started.count.Load()
	for worker := 1; worker < len(p.shares); worker++ {
		p.helpers.Go(func() {
			for seen := p.started.await(first); !p.closed.Load(); seen = p.started.await(seen) {
				p.work(worker)
			}
		})
	}
}

// Leave undoes Join.
func (p *Pool) Leave() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.users--
	if p.users == 0 {
		p.closed.Store(true)
		p.started.raise()
		p.helpers.Wait()
	}
}

// Run returns when all tasks have ended. A task that panics or faults is an error, and others may then be left out.
func (p *Pool) Run(j Job, tasks int) error {
	if tasks == 0 {
		return nil
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	p.job = j
	if threads := len(p.shares); tasks == 1 || threads == 1 {
		p.perform(0, 0, tasks)
	} else {
		seen := p.finished.count.Load()
		p.unfinished.Store(int64(tasks))
		for i := range p.shares {
			p.shares[i].tasks.Store(uint64(i*tasks/threads)<<32 | uint64((i+1)*tasks/threads))
		}
		p.started.raise()
		p.work(0)
		p.finished.await(seen)
	}
	if p.failure.Load() != nil {
		return *p.failure.Swap(nil)
	}
	return nil
}

func (p *Pool) work(worker int) {
	done := 0
	for i := range p.shares {
		owner := &p.shares[(worker+i)%len(p.shares)]
		for {
			from, to := owner.take(i > 0)
			if from == to {
				break
			}
			p.perform(worker, from, to)
			done += to - from
		}
	}
	if done > 0 && p.unfinished.Add(-int64(done)) == 0 {
		p.finished.raise()
	}
}

func (p *Pool) perform(worker, from, to int) {
	err := mem.Guard(func() {
		for i := from; i < to; i++ {
			p.job.Task(worker, i)
		}
	})
	if err != nil {
		p.failure.Store(new(err))
	}
}

// take claims the next task of a worker's share, or, for another worker, the last quarter of it.
func (s *share) take(stealing bool) (from, to int) {
	for {
		both := s.tasks.Load()
		next, end := int(both>>32), int(uint32(both))
		if next == end {
			return 0, 0
		}
		from, to, rest := next, next+1, both+1<<32
		if stealing {
			count := (end - next + 3) / 4
			from, to, rest = end-count, end, both-uint64(count)
		}
		if s.tasks.CompareAndSwap(both, rest) {
			return from, to
		}
	}
}
