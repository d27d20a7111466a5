package engine

import "time"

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
	if u.timer == nil && (e.pool.Resident() > 0 || len(e.waiting) > 0 || e.pool.Budget() < e.opts.Memory.State) {
		u.timer = time.AfterFunc(e.machine.tick, func() { e.post(e.keepHouse) })
	}
}

// keepHouse fits the budget to what the system can spare, and writes idle state to disk.
func (e *Engine) keepHouse() {
	u, now := &e.upkeep, time.Now()
	u.timer = nil
	if system, err := e.machine.memory(); err == nil {
		spare := system.Available - lowWater(system.Total)
		e.pool.SetBudget(min(max(e.pool.Resident()+spare, 0), e.opts.Memory.State))
	}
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
