package pool

import (
	"strings"
	"sync"
	"testing"
	"time"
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
	for _, threads := range []int{1, 2, 5} {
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
