package engine

import (
	"time"

	"github.com/idem-llm/idem/internal/engine/state"
)

// upkeep is the housekeeping timer. It runs only while the engine holds memory, or has given some up.
type upkeep struct {
	timer     *time.Timer // nil unless it is set
	worked    bool        // a pass has run since the last round
	flushedBy time.Time   // when everything used so far will have been idle long enough
}

func (u *upkeep) stop() {
	if u.timer != nil {
		u.timer.Stop()
	}
}

func (e *Engine) keepUp(worked bool) {
	u := &e.upkeep
	u.worked = u.worked || worked
	if u.timer == nil && (e.pool.Resident() != state.Bytes{} || len(e.waiting) > 0 || e.pool.Budget() != e.opts.Memory.stateBudget()) {
		u.timer = time.AfterFunc(e.machine.tick, func() { e.post(e.keepHouse) })
	}
}

// keepHouse fits the budget to what the system can spare, and writes idle state to disk.
func (e *Engine) keepHouse() {
	u, now := &e.upkeep, time.Now()
	u.timer = nil
	budget := e.opts.Memory.stateBudget() // a device that refused memory is asked again
	if system, err := e.machine.memory(); err == nil {
		spare := system.Available - lowWater(system.Total)
		budget.Host = min(max(e.pool.Resident().Host+spare, 0), budget.Host)
	}
	e.pool.SetBudget(budget)
	if u.worked {
		u.worked, u.flushedBy = false, now.Add(e.machine.idle)
	}
	if e.writer != nil && !u.flushedBy.IsZero() {
		e.tree.Flush(now.Add(-e.machine.idle))
		if now.After(u.flushedBy) && len(e.writer.unreported) == 0 {
			u.flushedBy = time.Time{}
		}
	}
}

// lowWater is the available memory under which the cache gives way.
func lowWater(total int64) int64 { return min(total/16, 1<<30) }
