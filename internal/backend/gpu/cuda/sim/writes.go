package sim

// writes is who has written each byte of global memory in the launch that is running. Reads leave no trace, which
// would cost too much: a read that races with a later write shows where the shuffled order puts that write first.
type writes struct {
	blocks    map[uint64]*[blockBytes]mark // by address/blockBytes
	spare     []*[blockBytes]mark
	low, high uint64 // of the addresses
}

const blockBytes = 256

// mark has a time of shared memory, which tells groups apart too. It is 0 for a byte that nobody has written.
type mark struct {
	time   uint32
	thread int16
}

func (s *writes) reset() {
	for _, block := range s.blocks {
		*block, s.spare = [blockBytes]mark{}, append(s.spare, block)
	}
	s.blocks, s.low, s.high = map[uint64]*[blockBytes]mark{}, ^uint64(0), 0
}

// find returns the marks of an aligned access, or nil if nothing near it has been written.
func (s *writes) find(address uint64, n int) []mark {
	if address >= s.high || address+uint64(n) <= s.low {
		return nil
	}
	if block := s.blocks[address/blockBytes]; block != nil {
		return block[address%blockBytes:][:n]
	}
	return nil
}

// add is find for a store.
func (s *writes) add(address uint64, n int) []mark {
	s.low, s.high = min(s.low, address), max(s.high, address+uint64(n))
	block := s.blocks[address/blockBytes]
	if block == nil {
		if len(s.spare) == 0 {
			s.spare = append(s.spare, new([blockBytes]mark))
		}
		block, s.spare = s.spare[len(s.spare)-1], s.spare[:len(s.spare)-1]
		s.blocks[address/blockBytes] = block
	}
	return block[address%blockBytes:][:n]
}

// races reports whether nothing orders a write before what a thread does now.
func (w *warp) races(m mark, thread int16) bool {
	return m.time != 0 && (m.time < w.shared.start || m.time == w.shared.now && m.thread != thread)
}

// loadGlobal returns the bytes that a lane loads.
func (w *warp) loadGlobal(lane int, address uint64, n int, readOnly bool) []byte {
	bytes, thread := w.global.access(address, n), w.first+int16(lane)
	for _, m := range w.global.writes.find(address, n) {
		if readOnly && m.time != 0 {
			fail("thread %d reads %#x through the read-only cache, but the launch writes it", thread, address)
		}
		if w.races(m, thread) {
			fail("a race in global memory: thread %d reads %#x, which another writes", thread, address)
		}
	}
	return bytes
}

// storeGlobal has write fill the bytes that a lane stores. Threads may race to write one value.
func (w *warp) storeGlobal(lane int, address uint64, n int, write func(lane int, b []byte)) {
	var before [16]byte
	bytes, thread := w.global.access(address, n), w.first+int16(lane)
	copy(before[:], bytes)
	write(lane, bytes)
	marks := w.global.writes.add(address, n)
	for i, m := range marks {
		if bytes[i] != before[i] && w.races(m, thread) {
			fail("a race in global memory: thread %d changes %#x, which another writes", thread, address)
		}
		marks[i] = mark{w.shared.now, thread}
	}
}
