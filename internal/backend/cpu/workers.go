package cpu

import "github.com/idem-llm/idem/internal/backend/cpu/pool"

// job is a set of independent tasks.
type job interface {
	task(w *worker, i int)
}

// worker is one program's memory for one of the pool's threads.
type worker struct {
	scratch  []float32
	encoded  []byte
	inputs   [][]float32
	gathered gathering           // the group of choices whose inputs scratch holds
	_        [2 * cacheLine]byte // inputs and gathered are written often
}

// workers run a program's jobs on a pool, which other programs may use too.
type workers struct {
	pool interface{ Run(pool.Job, int) error }
	all  []worker
	job  job
}

func (w *workers) run(j job, tasks int) error {
	w.job = j
	return w.pool.Run(w, tasks)
}

// Task implements pool.Job.
func (w *workers) Task(worker, i int) { w.job.task(&w.all[worker], i) }

// call is a job of one task.
type call func()

func (c call) task(*worker, int) { c() }
