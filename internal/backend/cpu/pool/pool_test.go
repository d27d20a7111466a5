package pool

import (
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"
)

type jobFunc func(worker, i int)

func (f jobFunc) Task(worker, i int) { f(worker, i) }

// runsEachTaskOnce writes plain memory, so that the race detector sees a missing barrier or a worker that is used twice.
func runsEachTaskOnce(t *testing.T, p *Pool, byWorker []int) {
	for round := range 1000 {
		runs := make([]int, round%50)
		if err := p.Run(jobFunc(func(worker, i int) { runs[i]++; byWorker[worker]++ }), len(runs)); err != nil {
			t.Error(err)
		}
		for i, n := range runs {
			if n != 1 {
				t.Errorf("task %d of %d ran %d times", i, len(runs), n)
				return
			}
		}
	}
}

func TestUsersComeAndGoAndTakeTurns(t *testing.T) {
	const users, tasks = 3, 20 * 49 * 50 / 2
	for _, threads := range []int{1, 2, 5, 64} {
		p, byWorker, total := New(threads), make([]int, threads), 0
		for range 2 { // the second time, the helpers start again
			var all sync.WaitGroup
			for range users {
				all.Go(func() {
					p.Join()
					defer p.Leave()
					runsEachTaskOnce(t, p, byWorker)
				})
			}
			all.Wait()
		}
		for _, n := range byWorker {
			total += n
		}
		if total != 2*users*tasks {
			t.Errorf("%d threads ran %d tasks, want %d", threads, total, 2*users*tasks)
		}
	}
}

// Each task waits for the other, so one of them runs on the helper.
func TestAHelperWorksAndItsPanicIsAnError(t *testing.T) {
	p := New(2)
	for range 2 {
		p.Join()
		time.Sleep(2 * spinTime) // so that it may have to be woken
		var both sync.WaitGroup
		both.Add(2)
		err := p.Run(jobFunc(func(worker, _ int) {
			both.Done()
			both.Wait()
			if worker == 1 {
				panic("planted")
			}
		}), 2)
		if err == nil || !strings.Contains(err.Error(), "planted") {
			t.Fatalf("got %v, want the panic", err)
		}
		runsEachTaskOnce(t, p, make([]int, 2))
		p.Leave()
	}
}

// With no helper running, the test plays each worker in turn.
func TestWhichSharesAJobTouches(t *testing.T) {
	const threads = 64
	p, ranBy := New(threads), map[int]int{}
	p.job = jobFunc(func(worker, i int) { ranBy[i] = worker })
	narrow := p.begin(3)
	p.started.raise(narrow.to)
	if visits := p.work(3, narrow); visits != 0 || len(ranBy) != 0 {
		t.Errorf("a worker without a share visited %d, and ran %v", visits, ranBy)
	}
	if visits := p.work(1, narrow); visits != 2 || len(ranBy) != 3 {
		t.Errorf("a worker alone visited %d shares, and ran %v", visits, ranBy)
	}

	wide := p.begin(4 * threads)
	p.started.raise(wide.to)
	for i := range p.shares {
		if p.shares[i].claimed.Load() > narrow.to {
			t.Fatalf("starting a job wrote to share %d", i)
		}
	}
	clear(ranBy)
	if p.work(2, narrow); len(ranBy) != 0 {
		t.Fatalf("a worker that was late for one job ran %v of the next", ranBy)
	}
	for worker := 1; worker < threads; worker++ { // as if each had done its own
		part := wide.part(worker, threads)
		p.shares[worker].claimed.Store(part.to)
		p.report(wide, part.size())
	}
	if visits := p.work(0, wide); visits != 0 || len(ranBy) != 4 || !p.hasEnded(wide, false) {
		t.Errorf("the last worker to end visited %d shares, and ran %v", visits, ranBy)
	}
}

func TestCountersHaveLinesOfTheirOwn(t *testing.T) {
	var p Pool
	ends := [][2]uintptr{
		{unsafe.Offsetof(p.closed), unsafe.Offsetof(p.job)}, {unsafe.Offsetof(p.started), unsafe.Offsetof(p.done)},
		{unsafe.Offsetof(p.done), unsafe.Offsetof(p.finished)}, {unsafe.Offsetof(p.finished), unsafe.Offsetof(p.turn)},
		{0, unsafe.Sizeof(share{})},
	}
	for i, pair := range ends {
		if pair[1]-pair[0] < 128 {
			t.Errorf("pair %d is %d bytes apart", i, pair[1]-pair[0])
		}
	}
}
