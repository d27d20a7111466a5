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
// for a helper that the system has not scheduled. Starting a job writes one cache line, whatever the threads.
type Pool struct {
	shares []share
	closed atomic.Bool

	_       linePair
	job     Job           // read only by whoever holds one of its tasks
	first   atomic.Uint64 // the number of its first task
	started signal        // the number after its last

	_        linePair
	done     atomic.Uint64 // the tasks that have ended
	_        linePair
	finished signal // the same, once they are all of a job

	_       linePair
	turn    sync.Mutex
	jobs    atomic.Uint64 // that have begun
	users   int
	helpers sync.WaitGroup
	failure atomic.Pointer[error]
}

const (
	// neighbours is how many shares a worker visits as soon as its own is done.
	neighbours = 2
	// patience is the spins, of a few microseconds together, for which it then waits before it visits the rest.
	patience = 128
)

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
				if first := p.first.Load(); first < seen { // else a later job has begun
					p.work(worker, span{first, seen})
				}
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
		p.started.raise(p.begin(1).to) // a job that the helpers leave undone
		p.helpers.Wait()
		p.done.Add(1)
	}
}

// Run returns when all tasks have ended. A task that panics or faults is an error, and others may then be left out.
func (p *Pool) Run(j Job, tasks int) error {
	if tasks == 0 {
		return nil
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	p.jobs.Add(1)
	p.job = j
	if tasks == 1 || len(p.shares) == 1 {
		p.perform(0, 0, span{0, uint64(tasks)})
	} else {
		seen, job := p.finished.count.Load(), p.begin(tasks)
		p.started.raise(job.to)
		p.work(0, job)
		p.finished.await(seen)
	}
	if p.failure.Load() != nil {
		return *p.failure.Swap(nil)
	}
	return nil
}

func (p *Pool) begin(tasks int) span {
	first := p.started.count.Load()
	p.first.Store(first)
	return span{first, first + uint64(tasks)}
}

// work does a worker's part of a job, and returns how many shares of others it has visited.
func (p *Pool) work(worker int, job span) (visits int) {
	workers := min(len(p.shares), int(job.size()))
	if worker >= workers {
		return 0
	}
	part, done := job.part(worker, workers), uint64(0)
	for ; p.shares[worker].claim(part, false) > 0; done++ {
		p.perform(worker, job.from, span{part.from + done, part.from + done + 1})
	}
	p.report(job, done)
	for ; visits < workers-1 && !p.hasEnded(job, visits == neighbours); visits++ {
		owner := (worker + 1 + visits) % workers
		share, part := &p.shares[owner], job.part(owner, workers)
		done = 0
		for tasks := share.steal(part); tasks.size() > 0; tasks = share.steal(part) {
			p.perform(worker, job.from, tasks)
			done += tasks.size()
		}
		p.report(job, done)
	}
	return visits
}

func (p *Pool) hasEnded(job span, wait bool) bool {
	for spins := 0; p.finished.count.Load() < job.to; spins++ {
		if !wait || spins == patience {
			return false
		}
		pause()
	}
	return true
}

func (p *Pool) report(job span, done uint64) {
	if done > 0 && p.done.Add(done) == job.to {
		p.finished.raise(job.to)
	}
}

func (p *Pool) perform(worker int, first uint64, tasks span) {
	err := mem.Guard(func() error {
		for i := tasks.from; i < tasks.to; i++ {
			p.job.Task(worker, int(i-first))
		}
		return nil
	})
	if err != nil {
		p.failure.Store(new(err))
	}
}
