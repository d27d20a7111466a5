package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/backend"
)

var (
	errCardFull = fmt.Errorf("the card is full: %w", backend.ErrNoMemory)
	errCardLost = fmt.Errorf("the card fell off the bus: %w", backend.ErrLost)
)

// card makes any backend act as a device: its state is reached only through copies, exists only while
// it is reserved, and may be refused or lost.
type card struct {
	backend.Backend
	budget   int64 // plenty if 0
	offload  bool  // a quarter of each page and slot stays on the host
	flakyOne int   // if positive, one in so many reservations is refused

	taken   atomic.Int64 // by a neighbour, of the budget
	lost    atomic.Bool
	losesAt atomic.Value // the name of the method whose next call loses the card
}

func (s subject) onCard(c *card) subject {
	c.Backend, s.tested = s.backend, c
	return s
}

func (c *card) Capabilities(plan *backend.Plan) backend.Capabilities {
	capabilities := c.Backend.Capabilities(plan)
	capabilities.Device = "card:0"
	return capabilities
}

func (c *card) Measure(plan *backend.Plan, limits backend.Limits) (backend.Footprint, error) {
	f, err := c.Backend.Measure(plan, limits)
	f.Device, f.Host, f.DeviceBudget = f.Host, backend.Memory{}, cmp.Or(c.budget, plenty)
	if c.offload {
		f.Host = backend.Memory{Weights: f.Device.Weights / 4, Page: f.Page / 4, Slot: f.Slot / 4}
		f.Device.Weights, f.Device.Page, f.Device.Slot = f.Device.Weights-f.Host.Weights, f.Page-f.Host.Page, f.Slot-f.Host.Slot
		f.Placement = "a quarter of the layers stay on the CPU"
	}
	return f, err
}

func (c *card) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	program, err := c.Backend.Compile(plan, limits)
	footprint, err2 := c.Measure(plan, limits)
	return &cardProgram{
		Program: program, card: c, footprint: footprint, reserved: map[backend.Ref]bool{}, random: rand.New(rand.NewPCG(1, 2)),
	}, errors.Join(err, err2)
}

func (c *card) call(method string) error {
	if c.losesAt.Load() == method {
		c.lost.Store(true)
	}
	if c.lost.Load() {
		return errCardLost
	}
	return nil
}

type cardProgram struct {
	backend.Program
	card      *card
	footprint backend.Footprint
	random    *rand.Rand

	mu       sync.Mutex
	reserved map[backend.Ref]bool
	bytes    int64
}

func (p *cardProgram) Footprint() backend.Footprint { return p.footprint }

func (p *cardProgram) size(kind backend.Kind) int64 {
	return [...]int64{p.footprint.Device.Page, p.footprint.Device.Slot}[kind]
}

func (p *cardProgram) Reserve(ref backend.Ref) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.card.call("Reserve"); err != nil || p.reserved[ref] {
		return err
	}
	f := &p.footprint
	free := f.DeviceBudget - f.Device.Weights - f.Device.Scratch - p.card.taken.Load() - p.bytes
	if p.size(ref.Kind) > free || p.card.flakyOne > 0 && p.random.IntN(p.card.flakyOne) == 0 {
		return errCardFull
	}
	p.reserved[ref], p.bytes = true, p.bytes+p.size(ref.Kind)
	if err := p.Program.Reserve(ref); err != nil {
		return err
	}
	return p.Program.WriteState(ref, poison)
}

func poison(state []byte) error {
	copy(state, slices.Repeat([]byte{0xff}, len(state)))
	return nil
}

func (p *cardProgram) Release(ref backend.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reserved[ref] {
		p.bytes -= p.size(ref.Kind)
	}
	delete(p.reserved, ref)
	p.Program.Release(ref)
}

// use panics at state that is not reserved, where a real device would corrupt its memory.
func (p *cardProgram) use(kind backend.Kind, numbers ...int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range numbers {
		if p.size(kind) > 0 && !p.reserved[backend.Ref{Kind: kind, N: n}] {
			panic(fmt.Sprintf("%v %d is not reserved", kind, n))
		}
	}
}

func (p *cardProgram) Run(b *backend.Batch, out *backend.Outputs) error {
	for kind, copies := range [...][]backend.Copy{b.PageCopies, b.SlotCopies} {
		for _, c := range copies {
			p.use(backend.Kind(kind), c.From, c.To)
		}
	}
	for _, run := range b.Runs {
		p.use(backend.Page, run.Pages...)
		p.use(backend.Slot, run.Slot)
		for _, snapshot := range run.Snapshots {
			p.use(backend.Slot, snapshot.Slot)
		}
	}
	return cmp.Or(p.card.call("Run"), p.Program.Run(b, out))
}

func (p *cardProgram) Keep(rows []int) error {
	return cmp.Or(p.card.call("Keep"), p.Program.Keep(rows))
}

func (p *cardProgram) ReadState(ref backend.Ref, read func([]byte) error) error {
	p.use(ref.Kind, ref.N)
	if err := p.card.call("ReadState"); err != nil {
		return err
	}
	staged := must(backend.StateBytes(p.Program, ref))
	defer clear(staged)
	return read(staged)
}

func (p *cardProgram) WriteState(ref backend.Ref, write func([]byte) error) error {
	p.use(ref.Kind, ref.N)
	staged := slices.Repeat([]byte{0xff}, int([...]int64{p.footprint.Page, p.footprint.Slot}[ref.Kind]))
	if err := cmp.Or(p.card.call("WriteState"), write(staged)); err != nil {
		return err
	}
	return p.Program.WriteState(ref, func(state []byte) error { copy(state, staged); return nil })
}
