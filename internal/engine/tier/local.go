package tier

import (
	"slices"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/disk"
)

// local is the Tier of one process.
type local struct {
	opts      Options
	program   backend.Program
	store     *disk.Store // nil without a disk
	host      *hostCache
	unsaved   []*hostEntry // oldest first; some may have been saved or dropped since
	gone      []disk.Key
	hostReads atomic.Int64
}

func openLocal(program backend.Program, opts Options) (t *local, entries []disk.Entry) {
	footprint := program.Footprint()
	opts.Disk.Sizes = [2]int64{backend.Page: footprint.Page, backend.Slot: footprint.Slot}
	t = &local{opts: opts, program: program}
	var err error
	t.host, err = newHostCache(opts.Disk.Sizes, opts.HostCache)
	if err != nil {
		opts.Disk.Log.Warn("cannot keep the device's state in host memory, which costs only hits", "cause", err)
	}
	if opts.Disk.Dir != "" && opts.Disk.Capacity > 0 {
		t.store, entries = disk.Open(opts.Disk)
	}
	return t, entries
}

func (t *local) Read(entries []disk.Entry, numbers []int) []bool {
	fill := func(i int, write func([]byte) error) error {
		return t.opts.watch(t.program.WriteState(backend.Ref{Kind: entries[i].Kind, N: numbers[i]}, write))
	}
	read := make([]bool, len(entries))
	var missing []disk.Entry
	var places []int // of those, among all
	for i, e := range entries {
		read[i] = t.host.read(e.Key(), func(payload []byte) error {
			return fill(i, func(state []byte) error {
				copy(state, payload)
				return nil
			})
		})
		if read[i] {
			t.hostReads.Add(1)
		} else {
			missing, places = append(missing, e), append(places, i)
		}
	}
	if t.store != nil {
		for i, ok := range t.store.Read(missing, func(i int, write func([]byte) error) error { return fill(places[i], write) }) {
			read[places[i]] = ok
		}
	}
	return read
}

func (t *local) Write(e *disk.Entry, number int) bool {
	t.host.drop(t.host.find(e.Key()))
	// Room comes first, so that the program's buffer is not held while others go to disk.
	inHost := t.makeRoom(e)
	written := false
	err := t.program.ReadState(backend.Ref{Kind: e.Kind, N: number}, func(payload []byte) error {
		if inHost {
			t.queue(t.host.add(e, payload))
		}
		written = inHost || t.store != nil && t.store.Write(e, payload)
		return nil
	})
	return t.opts.watch(err) == nil && written
}

// makeRoom sends entries that were used before e on to the disk, and reports whether e then fits.
func (t *local) makeRoom(e *disk.Entry) bool {
	if t.opts.Disk.Sizes[e.Kind] > t.host.limit {
		return false
	}
	for !t.host.fits(e.Kind) {
		oldest := t.host.oldest()
		if oldest == nil || oldest.Stamp().After(e.Stamp()) {
			return false
		}
		t.evict(oldest)
	}
	return true
}

func (t *local) evict(h *hostEntry) {
	t.save(h)
	if !h.onDisk {
		t.gone = append(t.gone, h.key)
	}
	t.host.drop(h)
}

func (t *local) queue(h *hostEntry) {
	if t.store == nil || h.waiting {
		return
	}
	if len(t.unsaved) > 2*len(t.host.entries) {
		t.unsaved = slices.DeleteFunc(t.unsaved, func(h *hostEntry) bool { return !h.waiting })
	}
	h.waiting, t.unsaved = true, append(t.unsaved, h)
}

func (t *local) save(h *hostEntry) {
	if h.waiting {
		h.waiting, h.onDisk = false, t.store.Write(&h.Entry, t.host.payload(h))
		t.collectGone()
	}
}

func (t *local) SaveOne() int {
	if len(t.unsaved) > 0 {
		h := t.unsaved[0]
		t.unsaved = t.unsaved[1:]
		t.save(h)
	}
	return len(t.unsaved)
}

func (t *local) Touch(e *disk.Entry) {
	h := t.host.find(e.Key())
	if h != nil {
		h.Used = e.Used
	}
	if t.store != nil && (h == nil || h.onDisk) {
		t.store.Touch(e)
		t.collectGone()
	}
	if h != nil && !h.onDisk { // the disk gets another chance, now that the entry is younger
		t.queue(h)
	}
}

func (t *local) Remove(e *disk.Entry) {
	t.host.drop(t.host.find(e.Key()))
	if t.store != nil {
		t.store.Remove(e)
	}
}

func (t *local) Limit(bytes int64) {
	t.host.limit = min(max(bytes, 0), t.host.capacity)
	for t.host.bytes.Load() > t.host.limit {
		t.evict(t.host.oldest())
	}
}

// collectGone notes what the disk has lost, which is not gone while host memory has it.
func (t *local) collectGone() {
	if t.store == nil {
		return
	}
	for _, key := range t.store.Gone() {
		if h := t.host.find(key); h != nil {
			h.onDisk = false
		} else {
			t.gone = append(t.gone, key)
		}
	}
}

func (t *local) Gone() (gone []disk.Key) {
	t.collectGone()
	gone, t.gone = t.gone, nil
	return gone
}

func (t *local) Stats() Stats {
	stats := Stats{HostBytes: t.host.bytes.Load(), HostReads: t.hostReads.Load()}
	if t.store != nil {
		stats.Disk = t.store.Stats()
	}
	return stats
}

func (t *local) Close() { t.host.close() }
