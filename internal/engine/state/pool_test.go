package state

import (
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
)

type releases struct {
	backend.Program
	refs []Ref
}

func (r *releases) Limits() backend.Limits       { return backend.Limits{Pages: 3, Slots: 2} }
func (r *releases) Footprint() backend.Footprint { return backend.Footprint{Page: 1, Slot: 2} }
func (r *releases) ReleasePage(n int)            { r.refs = append(r.refs, Ref{Page, n}) }
func (r *releases) ReleaseSlot(n int)            { r.refs = append(r.refs, Ref{Slot, n}) }

func TestMemoryIsReusedAndReleasedOnlyUnderPressure(t *testing.T) {
	program := &releases{}
	p := NewPool(program, 4)
	if !p.Fits(Amount{2, 1}) || p.Fits(Amount{3, 1}) || p.Fits(Amount{4, 0}) {
		t.Error("Fits ignores the budget or the limits")
	}
	a, b, c := p.Take(Page), p.Take(Page), p.Take(Page)
	p.Drop(Page, a)
	p.Drop(Page, b)
	if n := p.Take(Page); n != b || program.refs != nil {
		t.Errorf("took page %d, and released %v", n, program.refs)
	}
	slot := p.Take(Slot)
	p.SetBudget(0)
	p.Drop(Slot, slot)
	if want := []Ref{{Page, a}, {Slot, slot}}; !slices.Equal(program.refs, want) || p.Resident() != 2 {
		t.Errorf("released %v, leaving %d", program.refs, p.Resident())
	}

	if err := p.Audit([]Ref{{Page, b}, {Page, c}}); err != nil {
		t.Error(err)
	}
	if p.Audit([]Ref{{Page, b}}) == nil || p.Audit([]Ref{{Page, a}, {Page, b}, {Page, c}}) == nil {
		t.Error("the audit missed a leak, or a use after a drop")
	}
}
