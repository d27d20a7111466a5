package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
)

const (
	fakeVocab = 97
	fakeChunk = 256
	fakePage  = 8 * backend.PageTokens
	fakeSlot  = 2 * fakePage
)

// fakeBackend compiles programs whose logits are a hash of every byte of state that a real model
// would read, and that refuse any batch which breaks the backend's contract.
type fakeBackend struct{ slot int64 }

func (b fakeBackend) Measure(*backend.Plan, backend.Limits) (backend.Footprint, error) {
	return backend.Footprint{Host: backend.Memory{Weights: 1000, Scratch: 500, Page: fakePage, Slot: b.slot}, Page: fakePage, Slot: b.slot}, nil
}

func (fakeBackend) Capabilities(*backend.Plan) backend.Capabilities {
	return backend.Capabilities{Device: "fake", Knee: 8, Saturation: 64, Chunk: fakeChunk}
}

func (b fakeBackend) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	footprint, err := b.Measure(plan, limits)
	p := &fakeProgram{limits: limits, footprint: footprint, pages: map[int][]byte{}, slots: map[int][]byte{}}
	for range limits.Logits {
		p.rows = append(p.rows, make([]float32, fakeVocab))
	}
	return p, err
}

type fakeProgram struct {
	limits       backend.Limits
	footprint    backend.Footprint
	rows         [][]float32
	keepable     []fakeDrafts // of each run of the last pass
	mu           sync.Mutex
	pages, slots map[int][]byte
}

// fakeDrafts is a slot, and what it would hold after each draft row.
type fakeDrafts struct {
	slot  []byte
	after [][]byte
}

func (p *fakeProgram) Keep(rows []int) error {
	if len(rows) != len(p.keepable) {
		return errors.New("there is no such pass to keep rows of")
	}
	for i, d := range p.keepable {
		if rows[i] > 0 {
			copy(d.slot, d.after[rows[i]-1])
		}
	}
	p.keepable = p.keepable[:0]
	return nil
}

func (p *fakeProgram) Limits() backend.Limits       { return p.limits }
func (p *fakeProgram) Footprint() backend.Footprint { return p.footprint }
func (p *fakeProgram) Close() error                 { return nil }
func (p *fakeProgram) Page(n int) []byte            { return p.touch(p.pages, n, p.limits.Pages, fakePage) }
func (p *fakeProgram) Slot(n int) []byte {
	return p.touch(p.slots, n, p.limits.Slots, p.footprint.Slot)
}

func (p *fakeProgram) bytes(ref backend.Ref) []byte {
	if ref.Kind == backend.Page {
		return p.Page(ref.N)
	}
	return p.Slot(ref.N)
}

func (p *fakeProgram) Reserve(ref backend.Ref) error { p.bytes(ref); return nil }
func (p *fakeProgram) Release(ref backend.Ref) {
	p.release([...]map[int][]byte{p.pages, p.slots}[ref.Kind], ref.N)
}
func (p *fakeProgram) ReadState(ref backend.Ref, f func([]byte) error) error  { return f(p.bytes(ref)) }
func (p *fakeProgram) WriteState(ref backend.Ref, f func([]byte) error) error { return f(p.bytes(ref)) }

func (p *fakeProgram) touch(all map[int][]byte, n, limit int, size int64) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n < 0 || n >= limit {
		panic(fmt.Sprintf("number %d is past the limit %d", n, limit))
	}
	if all[n] == nil {
		all[n] = make([]byte, size)
		for i := range all[n] {
			all[n][i] = byte(n + i)
		}
	}
	return all[n]
}

func (p *fakeProgram) release(all map[int][]byte, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(all[n])
	delete(all, n)
}

func (p *fakeProgram) resident() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int64(len(p.pages))*fakePage + int64(len(p.slots))*p.footprint.Slot
}

func mix(a, b uint64) uint64 {
	x := (a ^ b*0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9
	return x ^ x>>29
}

func (p *fakeProgram) Run(batch *backend.Batch, out *backend.Outputs) error {
	if err := p.check(batch); err != nil {
		return err
	}
	for _, c := range batch.PageCopies {
		copy(p.Page(c.To), p.Page(c.From))
	}
	for _, c := range batch.SlotCopies {
		copy(p.Slot(c.To), p.Slot(c.From))
	}
	out.Logits, p.keepable = p.rows[:0], p.keepable[:0]
	for i := range batch.Runs {
		p.run(&batch.Runs[i], out)
	}
	return nil
}

func (p *fakeProgram) run(r *backend.Run, out *backend.Outputs) {
	le := binary.LittleEndian
	var slot []byte
	if p.footprint.Slot > 0 {
		slot = p.Slot(r.Slot)
		if r.Start == 0 {
			clear(slot)
		}
	}
	snapshots := r.Snapshots
	p.keepable = append(p.keepable, fakeDrafts{slot: slot})
	for i, token := range r.Tokens {
		if d := &p.keepable[len(p.keepable)-1]; i >= len(r.Tokens)-r.Drafts {
			slot = slices.Clone(slot)
			d.after = append(d.after, slot)
		}
		pos := r.Start + i
		h := mix(uint64(pos), uint64(token))
		if slot != nil {
			h = mix(h, le.Uint64(slot))
			le.PutUint64(slot, h)
			word := slot[8+h%uint64(len(slot)/8-1)*8:]
			le.PutUint64(word, mix(le.Uint64(word), h))
		}
		le.PutUint64(p.Page(r.Pages[pos/backend.PageTokens])[pos%backend.PageTokens*8:], h)
		for len(snapshots) > 0 && snapshots[0].After == i+1 {
			copy(p.Slot(snapshots[0].Slot), slot)
			snapshots = snapshots[1:]
		}
		if i < len(r.Tokens)-r.Logits {
			continue
		}
		for n, page := range r.Pages[:pos/backend.PageTokens+1] {
			h = hashWords(h, p.Page(page)[:8*min(backend.PageTokens, pos+1-n*backend.PageTokens)])
		}
		h = hashWords(h, slot)
		out.Logits = p.rows[:len(out.Logits)+1]
		for v := range fakeVocab {
			out.Logits[len(out.Logits)-1][v] = float32(mix(mix(h, uint64(v)), 1)>>40) / (1 << 22)
		}
	}
}

func hashWords(h uint64, b []byte) uint64 {
	for ; len(b) > 0; b = b[8:] {
		h = mix(h, binary.LittleEndian.Uint64(b))
	}
	return h
}

func (p *fakeProgram) check(batch *backend.Batch) error {
	rows, logits, drafts := 0, 0, 0
	for i, r := range batch.Runs {
		rows, logits, drafts = rows+len(r.Tokens), logits+r.Logits, drafts+r.Drafts
		if end := r.Start + len(r.Tokens); len(r.Tokens) == 0 || end > p.limits.Context || len(r.Pages) != pagesFor(end) {
			return errors.New("a run is misshapen")
		}
		for _, s := range r.Snapshots {
			if s.After < 1 || s.After > len(r.Tokens)-r.Drafts || s.Slot == r.Slot {
				return errors.New("a snapshot is misplaced")
			}
		}
		for j, other := range batch.Runs {
			if i != j && p.footprint.Slot > 0 && r.Slot == other.Slot {
				return errors.New("two runs share a slot")
			}
			for n := r.Start / backend.PageTokens; i != j && n < min(len(r.Pages), len(other.Pages)); n++ {
				if r.Pages[n] == other.Pages[n] {
					return errors.New("a run writes a page that another uses")
				}
			}
		}
	}
	if rows > p.limits.Rows || logits > p.limits.Logits || drafts > p.limits.Drafts {
		return errors.New("the pass is too large")
	}
	return nil
}

// wrapped replaces a program's passes.
type wrapped struct {
	backend.Program
	run func(backend.Program, *backend.Batch, *backend.Outputs) error
}

func (w wrapped) Run(b *backend.Batch, out *backend.Outputs) error { return w.run(w.Program, b, out) }

func pageRef(n int) backend.Ref { return backend.Ref{Kind: backend.Page, N: n} }
func slotRef(n int) backend.Ref { return backend.Ref{Kind: backend.Slot, N: n} }

// alter changes a page or slot of any program.
func alter(p backend.Program, ref backend.Ref, change func([]byte)) {
	content := must(backend.StateBytes(p, ref))
	change(content)
	must(0, p.WriteState(ref, func(state []byte) error { copy(state, content); return nil }))
}
