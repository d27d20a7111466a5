package cpu

import (
	"strings"
	"sync/atomic"
	"testing"
)

type countingJob struct {
	runs    []atomic.Int32
	failing int
}

func (j *countingJob) task(_ *worker, i int) {
	if j.runs[i].Add(1); i == j.failing {
		panic("planted")
	}
}

func TestPoolRunsEachTaskOnceAndSurvivesAPanic(t *testing.T) {
	p := newPool(5)
	defer p.close()
	if err := p.run(&countingJob{make([]atomic.Int32, 40), 17}, 40); err == nil || !strings.Contains(err.Error(), "planted") {
		t.Fatalf("got %v, want the panic", err)
	}
	for round := range 3000 {
		j := &countingJob{make([]atomic.Int32, round%50), -1}
		if err := p.run(j, len(j.runs)); err != nil {
			t.Fatal(err)
		}
		for i := range j.runs {
			if n := j.runs[i].Load(); n != 1 {
				t.Fatalf("task %d of %d ran %d times", i, len(j.runs), n)
			}
		}
	}
}
