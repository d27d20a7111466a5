// Package reference is a backend that reads as the specification. It takes one token at a time through every op,
// with nothing but package arith, on one thread. It is the oracle for the others, and far too slow for anything else.
package reference

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
)

// Backend implements backend.Backend.
type Backend struct{}

// Capabilities implements backend.Backend. No row is cheaper than another.
func (Backend) Capabilities(*backend.Plan) backend.Capabilities {
	return backend.Capabilities{Device: "reference", Knee: 1, Saturation: 1, Chunk: backend.PageTokens}
}

// Measure implements backend.Backend. It counts weights and state, and not what a pass leaves to the collector.
func (b Backend) Measure(plan *backend.Plan, limits backend.Limits) (backend.Footprint, error) {
	p, err := newProgram(plan, limits)
	if err != nil {
		return backend.Footprint{}, err
	}
	return p.Footprint(), nil
}

// Compile implements backend.Backend.
func (Backend) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	p, err := newProgram(plan, limits)
	if err != nil {
		return nil, err
	}
	err = mem.Guard(func() error {
		for m, w := range p.weights {
			w.load(m)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

type program struct {
	plans   []*backend.Plan
	limits  backend.Limits
	checker *backend.Checker
	weights map[*backend.Matrix]*weights // of the products
	state   sync.Map                     // from each backend.Ref that is reserved to its bytes
	closed  bool

	// Of each run of the last pass, until Keep.
	draftRows []int
	drafted   []drafted
}

// drafted is what a run's slot would be after each of its draft rows.
type drafted struct {
	slot  []byte
	after [][]byte
}

var errClosed = errors.New("the program is closed")

func newProgram(plan *backend.Plan, limits backend.Limits) (*program, error) {
	checker, err := backend.NewChecker(plan, limits)
	if err != nil {
		return nil, err
	}
	p := &program{plans: plan.All(), limits: limits, checker: checker, weights: map[*backend.Matrix]*weights{}}
	for _, plan := range p.plans {
		for _, op := range plan.Ops {
			switch op.(type) {
			case backend.Linear, backend.Experts:
				for _, m := range op.(backend.Weighted).Matrices() {
					p.weights[m] = &weights{}
				}
			}
		}
	}
	return p, nil
}

func (p *program) Limits() backend.Limits { return p.limits }

func (p *program) Footprint() backend.Footprint {
	host := backend.Memory{Page: int64(p.checker.Layout.PageBytes), Slot: int64(p.checker.Layout.SlotBytes)}
	for m := range p.weights {
		host.Weights += unpackedBytes(m)
	}
	return backend.Footprint{Host: host, Page: host.Page, Slot: host.Slot}
}

func (p *program) Close() error {
	p.closed, p.weights = true, nil
	p.state.Clear()
	return nil
}

func (p *program) size(kind backend.Kind) int {
	if kind == backend.Page {
		return p.checker.Layout.PageBytes
	}
	return p.checker.Layout.SlotBytes
}

func (p *program) Reserve(ref backend.Ref) error {
	p.state.LoadOrStore(ref, make([]byte, p.size(ref.Kind)))
	return nil
}

func (p *program) Release(ref backend.Ref) { p.state.Delete(ref) }

// bytes panics on state that is not reserved, which a device would not survive either.
func (p *program) bytes(kind backend.Kind, n int) []byte {
	if p.size(kind) == 0 {
		return nil
	}
	state, ok := p.state.Load(backend.Ref{Kind: kind, N: n})
	if !ok {
		panic(fmt.Sprintf("%s %d is not reserved", kind, n))
	}
	return state.([]byte)
}

func (p *program) ReadState(ref backend.Ref, read func([]byte) error) error {
	return mem.Guard(func() error { return read(p.bytes(ref.Kind, ref.N)) })
}

func (p *program) WriteState(ref backend.Ref, write func([]byte) error) error {
	return p.ReadState(ref, write)
}

func (p *program) Run(batch *backend.Batch, outputs *backend.Outputs) error {
	if p.closed {
		return errClosed
	}
	pass, err := p.checker.Check(batch)
	if !pass.Aside {
		p.draftRows, p.drafted = nil, nil
	}
	if err != nil {
		return err
	}
	return mem.Guard(func() error { return p.run(batch, pass, outputs) })
}

func (p *program) run(batch *backend.Batch, pass backend.Pass, outputs *backend.Outputs) error {
	for _, c := range batch.PageCopies {
		copy(p.bytes(backend.Page, c.To), p.bytes(backend.Page, c.From))
	}
	for _, c := range batch.SlotCopies {
		copy(p.bytes(backend.Slot, c.To), p.bytes(backend.Slot, c.From))
	}
	s := &span{program: p, entry: pass.Entry, plan: p.plans[pass.Entry], inputs: slices.Clone(batch.Inputs), outputs: outputs}
	outputs.Reset(len(s.plan.Results))
	if len(batch.Runs) == 0 && pass.Rows > 0 {
		return s.compute(nil, 0, pass.Rows)
	}
	rows, drafts := make([]int, len(batch.Runs)), make([]drafted, len(batch.Runs))
	for i := range batch.Runs {
		var err error
		if r := &batch.Runs[i]; pass.Entry > 0 { // an entry's rows may see each other
			err = s.compute(r, 0, len(r.Tokens))
		} else {
			drafts[i], err = s.advance(r)
		}
		if err != nil {
			return err
		}
		rows[i] = batch.Runs[i].Drafts
	}
	if !pass.Aside {
		p.draftRows, p.drafted = rows, drafts
	}
	return nil
}

// advance takes a run through the main plan, token by token.
func (s *span) advance(r *backend.Run) (drafted, error) {
	d, committed := drafted{slot: s.bytes(backend.Slot, r.Slot)}, len(r.Tokens)-r.Drafts
	if r.Start == 0 {
		clear(d.slot)
	}
	for t := range r.Tokens {
		if err := s.compute(r, t, t+1); err != nil {
			return d, err
		}
		for _, snapshot := range r.Snapshots {
			if snapshot.After == t+1 {
				copy(s.bytes(backend.Slot, snapshot.Slot), d.slot)
			}
		}
		if t+1 >= committed {
			d.after = append(d.after, slices.Clone(d.slot))
		}
	}
	copy(d.slot, d.after[0])
	d.after = d.after[1:]
	return d, nil
}

func (p *program) Keep(rows []int) error {
	if p.closed {
		return errClosed
	}
	if err := backend.CheckKeep(rows, p.draftRows); err != nil {
		return err
	}
	for i, n := range rows {
		if n > 0 {
			copy(p.drafted[i].slot, p.drafted[i].after[n-1])
		}
	}
	p.draftRows, p.drafted = nil, nil
	return nil
}
