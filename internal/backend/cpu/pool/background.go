package pool

import "time"

// holdOff outlasts the gap between two passes.
const holdOff = 250 * time.Millisecond

// Background runs long jobs for one goroutine without holding up a pool's other users. A pass is hundreds of
// short jobs, each of which would wait for a long one. So while others use the pool, the caller works alone.
type Background struct {
	pool, alone *Pool
	jobs        uint64 // that the pool has run, if nobody else has used it since the last call
	busyUntil   time.Time
}

// Background returns a way to use the pool only while it is idle.
func (p *Pool) Background() *Background {
	return &Background{pool: p, alone: New(1), jobs: p.jobs.Load()}
}

// Run is like Pool.Run.
func (b *Background) Run(j Job, tasks int) error {
	if jobs := b.pool.jobs.Load(); jobs != b.jobs {
		b.jobs, b.busyUntil = jobs, time.Now().Add(holdOff)
	}
	if tasks == 0 || time.Now().Before(b.busyUntil) {
		return b.alone.Run(j, tasks)
	}
	b.jobs++
	return b.pool.Run(j, tasks)
}
