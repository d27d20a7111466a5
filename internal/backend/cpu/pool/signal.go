package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// signal is a counter that can be waited for.
type signal struct {
	count    atomic.Uint64
	sleepers atomic.Int32
	wake     sync.Cond
}

const (
	spinsPerCheck = 1024
	// spinTime outlasts the gap between two passes of a stream, and is all that an idle server burns.
	spinTime = time.Millisecond
)

func (s *signal) raise(count uint64) {
	s.count.Store(count)
	if s.sleepers.Load() > 0 {
		s.wake.L.Lock()
		s.wake.Broadcast()
		s.wake.L.Unlock()
	}
}

// await returns the count once it differs from seen.
func (s *signal) await(seen uint64) uint64 {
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
