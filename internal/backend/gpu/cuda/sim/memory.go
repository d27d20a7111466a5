package sim

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/idem-llm/idem/internal/base/mem"
)

// memory is the device's. Each allocation has a range of addresses far from all others, so an access past
// either end meets nothing. Bytes are stored inverted: what was never written is then all ones, at no cost.
type memory struct {
	allocations [][]byte
	regions     []*mem.Region // keep them off the Go heap, whose size is the host's business
	used        int64
	count       int
	writes      writes
}

const rangeBits = 40

func (m *memory) allocate(n int) (uint64, error) {
	region, err := mem.Reserve(n)
	if err != nil {
		return 0, errOutOfMemory
	}
	m.allocations, m.regions = append(m.allocations, region.Bytes[:n]), append(m.regions, region)
	m.used, m.count = m.used+int64(n), m.count+1
	return uint64(len(m.allocations)) << rangeBits, nil
}

func (m *memory) free(address uint64) error {
	if _, err := m.slice(address, 1); err != nil || address%(1<<rangeBits) != 0 {
		return fmt.Errorf("%#x is no allocation", address)
	}
	allocation := &m.allocations[address>>rangeBits-1]
	m.used, m.count, *allocation = m.used-int64(len(*allocation)), m.count-1, nil
	return m.regions[address>>rangeBits-1].Close()
}

func (m *memory) slice(address uint64, n int) ([]byte, error) {
	number, offset := address>>rangeBits-1, int(address%(1<<rangeBits))
	if number >= uint64(len(m.allocations)) || offset+n > len(m.allocations[number]) {
		return nil, fmt.Errorf("%d bytes at %#x are out of bounds", n, address)
	}
	return m.allocations[number][offset : offset+n], nil
}

// access is slice for a thread, which must align what it accesses.
func (m *memory) access(address uint64, n int) []byte {
	bytes, err := m.slice(address, n)
	if err != nil {
		fail("%v", err)
	}
	if address&uint64(n-1) != 0 {
		fail("%d bytes at %#x are misaligned", n, address)
	}
	return bytes
}

func invert(b []byte) {
	for ; len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, ^binary.LittleEndian.Uint64(b))
	}
	for i := range b {
		b[i] = ^b[i]
	}
}

// shared is a group's memory. Time advances at each barrier. Two threads race if they use a word at the same
// time and one of them writes it.
type shared struct {
	words      []word
	start, now uint32 // of the group, and its present
}

type word struct {
	value          uint32
	written, read  uint32 // when
	writer, reader int16
}

const (
	several  = -1             // threads
	atomics  = -2             // as a writer
	inFlight = math.MaxUint32 // the time of a copy that has not been awaited
)

func (s *shared) at(address uint32, bytes int) []word {
	if int(address)+bytes > 4*len(s.words) {
		fail("%d bytes at %d are out of the bounds of shared memory, which has %d", bytes, int32(address), 4*len(s.words))
	}
	if bytes < 4 || address&uint32(bytes-1) != 0 {
		fail("%d bytes at %d of shared memory are misaligned", bytes, address)
	}
	return s.words[address/4:][:bytes/4]
}

func (s *shared) load(w *word, thread int16) uint32 {
	if w.written >= s.now && (w.writer != thread || w.written == inFlight) {
		s.race(w, thread, "reads")
	}
	if w.read == s.now && w.reader != thread {
		thread = several
	}
	w.read, w.reader = s.now, thread
	if w.written < s.start {
		return math.MaxUint32
	}
	return w.value
}

func (s *shared) store(w *word, thread int16, value uint32) {
	if w.written >= s.now && (w.writer != thread || w.written == inFlight) || w.read == s.now && w.reader != thread {
		s.race(w, thread, "writes")
	}
	w.value, w.written, w.writer = value, s.now, thread
}

func (s *shared) race(w *word, thread int16, verb string) {
	if w.written == inFlight {
		fail("a race in shared memory: thread %d %s a word that a copy has yet to fill", thread, verb)
	}
	fail("a race in shared memory: thread %d %s a word that another has used since the last barrier", thread, verb)
}
