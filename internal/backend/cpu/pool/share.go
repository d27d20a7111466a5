package pool

import "sync/atomic"

// linePair keeps two fields out of one cache line, and out of the pair that is fetched together.
type linePair [128]byte

// span is a range of tasks. They are numbered through all jobs, so that nothing is reset between two, and a
// worker that comes late for a job finds all of it claimed.
type span struct{ from, to uint64 }

func (s span) size() uint64 { return s.to - s.from }

// part returns the ith of some equal parts.
func (s span) part(i, parts int) span {
	return span{s.from + uint64(i)*s.size()/uint64(parts), s.from + uint64(i+1)*s.size()/uint64(parts)}
}

// share counts what is gone of one worker's part of a job. Its owner takes tasks from the start and others from
// the end, and they cannot meet, since each first claims a count. Both counters start at the part's first
// number, for which any lower value stands.
type share struct {
	claimed, stolen atomic.Uint64
	_               [len(linePair{}) - 16]byte
}

// claim reserves one task of a part or, for another worker, a quarter of those left, and returns how many.
func (s *share) claim(part span, stealing bool) uint64 {
	for {
		old := s.claimed.Load()
		at, count := max(old, part.from), uint64(1)
		if at >= part.to {
			return 0
		}
		if stealing {
			count = (part.to - at + 3) / 4
		}
		if s.claimed.CompareAndSwap(old, at+count) {
			return count
		}
	}
}

// steal takes some tasks from the end of a part, or none if it has none left.
func (s *share) steal(part span) span {
	count := s.claim(part, true)
	for count > 0 {
		old := s.stolen.Load()
		if at := max(old, part.from); s.stolen.CompareAndSwap(old, at+count) {
			end := part.to - (at - part.from)
			return span{end - count, end}
		}
	}
	return span{}
}
