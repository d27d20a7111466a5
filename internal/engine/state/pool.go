// Package state owns the numbers of a program's pages and slots: who holds each, and how many fit
// in their shared budget.
package state

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
)

// Kind tells pages from slots.
type Kind uint8

// The kinds.
const (
	Page Kind = iota
	Slot
)

// String returns "page" or "slot".
func (k Kind) String() string { return [...]string{"page", "slot"}[k] }

// Ref names one page or slot.
type Ref struct {
	Kind Kind
	N    int
}

// Amount counts pages and slots, indexed by Kind. A negative count stands for some being freed.
type Amount [2]int

// Plus returns the sum.
func (a Amount) Plus(b Amount) Amount { return Amount{a[Page] + b[Page], a[Slot] + b[Slot]} }

// Pool counts references. What is freed stays resident and is reused first, since fresh memory costs
// page faults; it goes back to the system only when the budget needs its room.
type Pool struct {
	program backend.Program
	budget  int64
	kinds   [2]shelf
}

type shelf struct {
	size       int64
	limit      int
	refs       []int32 // of each number handed out so far
	warm, cold []int   // free numbers, with and without memory
}

// NewPool returns a pool of the program's pages and slots that stays within budget bytes.
func NewPool(program backend.Program, budget int64) *Pool {
	footprint, limits := program.Footprint(), program.Limits()
	return &Pool{program: program, budget: budget, kinds: [2]shelf{
		Page: {size: footprint.Page, limit: limits.Pages},
		Slot: {size: footprint.Slot, limit: limits.Slots},
	}}
}

// Size returns the bytes that an amount takes.
func (p *Pool) Size(a Amount) int64 {
	return int64(a[Page])*p.kinds[Page].size + int64(a[Slot])*p.kinds[Slot].size
}

// HasSlots reports whether the program has whole planes.
func (p *Pool) HasSlots() bool { return p.kinds[Slot].size > 0 }

// Used counts what is held.
func (p *Pool) Used() (a Amount) {
	for k := range p.kinds {
		s := &p.kinds[k]
		a[k] = len(s.refs) - len(s.warm) - len(s.cold)
	}
	return a
}

// Resident returns the bytes that are held or kept for reuse.
func (p *Pool) Resident() int64 {
	return p.Size(p.Used().Plus(Amount{len(p.kinds[Page].warm), len(p.kinds[Slot].warm)}))
}

// Budget returns the bytes allowed.
func (p *Pool) Budget() int64 { return p.budget }

// SetBudget changes the bytes allowed. What is held beyond them is released as it is dropped.
func (p *Pool) SetBudget(bytes int64) {
	p.budget = bytes
	p.trim()
}

// Fits reports whether an amount may be taken.
func (p *Pool) Fits(more Amount) bool {
	total := p.Used().Plus(more)
	return p.Size(total) <= p.budget && total[Page] <= p.kinds[Page].limit && total[Slot] <= p.kinds[Slot].limit
}

// Take returns a free number with one reference. The caller has checked that it Fits.
func (p *Pool) Take(k Kind) int {
	s := &p.kinds[k]
	n := len(s.refs)
	switch {
	case len(s.warm) > 0:
		n = pop(&s.warm)
	case len(s.cold) > 0:
		n = pop(&s.cold)
	default:
		s.refs = append(s.refs, 0)
	}
	s.refs[n] = 1
	p.trim()
	return n
}

// Share adds a reference.
func (p *Pool) Share(k Kind, n int) { p.kinds[k].refs[n]++ }

// Refs returns the number of references.
func (p *Pool) Refs(k Kind, n int) int { return int(p.kinds[k].refs[n]) }

// Drop removes a reference.
func (p *Pool) Drop(k Kind, n int) {
	s := &p.kinds[k]
	if s.refs[n]--; s.refs[n] == 0 {
		s.warm = append(s.warm, n)
		p.trim()
	}
}

func (p *Pool) trim() {
	for k := range p.kinds {
		for s := &p.kinds[k]; len(s.warm) > 0 && p.Resident() > p.budget; {
			n := pop(&s.warm)
			s.cold = append(s.cold, n)
			if Kind(k) == Page {
				p.program.ReleasePage(n)
			} else {
				p.program.ReleaseSlot(n)
			}
		}
	}
}

func pop(stack *[]int) int {
	last := len(*stack) - 1
	n := (*stack)[last]
	*stack = (*stack)[:last]
	return n
}

// Audit compares the counts with a list of every reference that anyone holds.
func (p *Pool) Audit(held []Ref) error {
	found := [2][]int32{make([]int32, len(p.kinds[Page].refs)), make([]int32, len(p.kinds[Slot].refs))}
	var distinct Amount
	for _, r := range held {
		if found[r.Kind][r.N]++; found[r.Kind][r.N] == 1 {
			distinct[r.Kind]++
		}
	}
	for k := range p.kinds {
		for n, refs := range p.kinds[k].refs {
			if refs != found[k][n] {
				return fmt.Errorf("%v %d counts %d references, but has %d holders", Kind(k), n, refs, found[k][n])
			}
		}
	}
	if used := p.Used(); used != distinct {
		return fmt.Errorf("%v pages and slots are off the free lists, but %v are held", used, distinct)
	}
	return nil
}
