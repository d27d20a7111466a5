package cpu

import (
	"cmp"
	"errors"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/base/mem"
)

// program implements backend.Program.
type program struct {
	Options
	kernels            *kernel.Set
	limits             backend.Limits
	main, draft        entry
	vocab, recallWidth int
	replaying          replayJob
	packed             []*packedMatrix // at load
	grouping           grouping
	cache              expertCache
	packer             packer // for the cache

	// Sizes in bytes.
	packedBytes, expertBytes, mappedBytes, bufferBytes, workerBytes, encodedBytes, pageBytes, slotBytes int

	weights, scratch *mem.Region
	pages, slots     *mem.Cells
	pool             *pool
	pass
}

// entry is a compiled plan. A program's two never run at once, so their buffers share its scratch.
type entry struct {
	stages         []stage
	buffers        []*buffer
	logits, hidden *value
}

var errClosed = errors.New("the program is closed")

// stage is a job that each pass runs once.
type stage interface {
	job
	// prepare divides the current pass into tasks and returns their number.
	prepare() int
}

// driver is a stage that runs its jobs itself.
type driver interface{ drive() error }

func (p *program) perform(s stage) error {
	if d, ok := s.(driver); ok {
		return d.drive()
	}
	return p.pool.run(s, s.prepare())
}

func (p *program) Limits() backend.Limits { return p.limits }

func (p *program) Footprint() backend.Footprint {
	host := backend.Memory{
		Weights: int64(p.packedBytes + p.expertBytes + p.mappedBytes), Experts: int64(p.expertBytes), Scratch: int64(p.scratchBytes()),
		Page: int64(p.pageBytes), Slot: int64(p.slotBytes),
	}
	return backend.Footprint{Host: host, Page: host.Page, Slot: host.Slot}
}

func (p *program) scratchBytes() int { return p.bufferBytes + p.Threads*p.workerBytes }

func (p *program) allocate() error {
	var errs [4]error
	p.weights, errs[0] = mem.Reserve(p.packedBytes + p.expertBytes)
	p.scratch, errs[1] = mem.Reserve(p.scratchBytes())
	p.pages, errs[2] = mem.ReserveCells(p.limits.Pages, p.pageBytes)
	p.slots, errs[3] = mem.ReserveCells(p.limits.Slots, p.slotBytes)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	for _, b := range slices.Concat(p.main.buffers, p.draft.buffers) {
		b.bytes = p.scratch.Bytes[b.offset:][:b.size:b.size]
	}
	p.pool = newPool(p.Threads)
	for i, w := range p.pool.workers {
		w.scratch = mem.As[float32](p.scratch.Bytes[p.bufferBytes+i*p.workerBytes:][:p.workerBytes])
		w.encoded = make([]byte, p.encodedBytes)
	}
	return nil
}

func (p *program) Page(n int) []byte { return p.pages.At(n) }
func (p *program) Slot(n int) []byte { return p.slots.At(n) }

func (p *program) cells(kind backend.Kind) *mem.Cells {
	if kind == backend.Page {
		return p.pages
	}
	return p.slots
}

// Reserve has nothing to do, since the system supplies memory at its first use.
func (p *program) Reserve(backend.Ref) error { return nil }

func (p *program) Release(ref backend.Ref) { p.cells(ref.Kind).Release(ref.N) }

func (p *program) ReadState(ref backend.Ref, read func([]byte) error) error {
	return read(p.cells(ref.Kind).At(ref.N))
}

func (p *program) WriteState(ref backend.Ref, write func([]byte) error) error {
	return write(p.cells(ref.Kind).At(ref.N))
}

func (p *program) Close() error {
	if p.pool != nil {
		p.pool.close()
		p.pool = nil
	}
	return errors.Join(p.weights.Close(), p.scratch.Close(), p.pages.Close(), p.slots.Close())
}

func (p *program) Run(batch *backend.Batch, outputs *backend.Outputs) error {
	if p.pool == nil {
		return errClosed
	}
	if err := p.begin(batch); err != nil {
		return err
	}
	if err := p.copyState(batch); err != nil {
		return err
	}
	e := &p.main
	if batch.Draft {
		e = &p.draft
	} else {
		p.cache.pass++
	}
	for _, s := range e.stages {
		if err := p.perform(s); err != nil {
			return err
		}
	}
	outputs.Logits, outputs.Hidden = outputs.Logits[:0], outputs.Hidden[:0]
	for row := range p.picks {
		outputs.Logits = append(outputs.Logits, e.logits.row(row))
		if e.hidden != nil {
			outputs.Hidden = append(outputs.Hidden, e.hidden.row(row))
		}
	}
	for _, r := range p.runs {
		p.keepable = append(p.keepable, drafted{slot: r.Slot, first: r.firstDraft, rows: r.Drafts})
	}
	return nil
}
