package tier

import (
	"sync"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/engine/disk"
)

// maxHostEntries bounds the pages, and the snapshots, whose index would outweigh a tiny model's state.
const maxHostEntries = 1 << 16

// hostCache holds copies of state outside Go's heap, so that they count for their size and no more, and go
// back to the system when dropped. read may be called at any time; the rest belongs to one goroutine.
type hostCache struct {
	capacity, limit int64
	bytes           atomic.Int64
	kinds           [2]hostCells

	mu      sync.RWMutex // held to change entries, and by read for as long as it uses a cell
	entries map[disk.Key]*hostEntry
}

type hostCells struct {
	*mem.Cells
	size int64
	free []int
}

type hostEntry struct {
	disk.Entry
	key     disk.Key
	cell    int
	waiting bool // to be written to disk
	onDisk  bool
}

// newHostCache returns a cache that holds nothing if there is an error.
func newHostCache(sizes [2]int64, capacity int64) (*hostCache, error) {
	c := &hostCache{entries: map[disk.Key]*hostEntry{}}
	for kind, size := range sizes {
		if size == 0 || size > capacity {
			continue
		}
		count := int(min(capacity/size, maxHostEntries))
		cells, err := mem.ReserveCells(count, int(size))
		if err != nil {
			return c, err
		}
		c.kinds[kind] = hostCells{Cells: cells, size: size, free: make([]int, count)}
		for i := range count {
			c.kinds[kind].free[i] = count - 1 - i
		}
	}
	c.capacity, c.limit = capacity, capacity
	return c, nil
}

func (c *hostCache) find(key disk.Key) *hostEntry { return c.entries[key] }

func (c *hostCache) payload(h *hostEntry) []byte { return c.kinds[h.Kind].At(h.cell) }

// read reports whether the cache has a key, and use took its payload.
func (c *hostCache) read(key disk.Key, use func(payload []byte) error) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	h := c.entries[key]
	return h != nil && use(c.payload(h)) == nil
}

func (c *hostCache) fits(kind backend.Kind) bool {
	cells := &c.kinds[kind]
	return len(cells.free) > 0 && c.bytes.Load()+cells.size <= c.limit
}

// add copies the payload of an entry that fits.
func (c *hostCache) add(e *disk.Entry, payload []byte) *hostEntry {
	cells := &c.kinds[e.Kind]
	last := len(cells.free) - 1
	h := &hostEntry{Entry: *e, key: e.Key(), cell: cells.free[last]}
	cells.free = cells.free[:last]
	copy(c.payload(h), payload)
	c.bytes.Add(cells.size)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[h.key] = h
	return h
}

// drop does nothing with nil.
func (c *hostCache) drop(h *hostEntry) {
	if h == nil {
		return
	}
	c.mu.Lock()
	delete(c.entries, h.key)
	c.mu.Unlock()
	cells := &c.kinds[h.Kind]
	cells.Release(h.cell)
	cells.free, h.waiting = append(cells.free, h.cell), false
	c.bytes.Add(-cells.size)
}

// oldest returns the entry that a disk would drop first, or nil.
func (c *hostCache) oldest() (oldest *hostEntry) {
	for _, h := range c.entries {
		if oldest == nil || h.Stamp().Before(oldest.Stamp()) {
			oldest = h
		}
	}
	return oldest
}

func (c *hostCache) close() {
	for _, cells := range c.kinds {
		_ = cells.Close() // nothing is lost but address space
	}
	c.bytes.Store(0)
}
