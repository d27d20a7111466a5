package backend

import "slices"

// DraftEntry names the entry of a neural drafter. Its one result beside the logits, if it has any, is
// a hidden row.
const DraftEntry = "Draft"

// Entry is another way into a program, which Batch.Entry chooses. It shares the main plan's weights,
// pages and slots, and has no entries of its own.
//
// An entry keeps no state. It reads the planes that the main plan's ops fill on every pass, so whatever
// caches the main plan's state caches the entry's too. It writes keys and values only at its runs'
// positions, which the main plan later overwrites, and leaves every slot as it was.
//
// An encoder, whose rows all see each other, is made of entries too. Its main plan only lays out one plane,
// which each layer in turn fills and reads.
//
// An entry that is RowWise runs from its inputs alone, with no runs. Such a pass may come between any
// other and its Keep, and leaves that pass's outputs intact.
type Entry struct {
	Name string
	Plan
}

// Entry returns the plan of a named entry, the main plan for "", or nil.
func (p *Plan) Entry(name string) *Plan {
	if name == "" {
		return p
	}
	for i := range p.Entries {
		if p.Entries[i].Name == name {
			return &p.Entries[i].Plan
		}
	}
	return nil
}

// All returns the main plan and then each entry's. Layout and Pass number them in this order.
func (p *Plan) All() []*Plan {
	all := []*Plan{p}
	for i := range p.Entries {
		all = append(all, &p.Entries[i].Plan)
	}
	return all
}

// RowWise reports whether each row of every value depends on the same row of the inputs and on nothing
// else: no token, position or state.
func (p *Plan) RowWise() bool { return !slices.ContainsFunc(p.Ops, readsRuns) }

// Picked reports, for each value, whether it has only the rows that want logits.
func (p *Plan) Picked() []bool {
	picked := make([]bool, len(p.Widths))
	for _, op := range p.Ops {
		if in, out := op.Operands(); out != None {
			_, picks := op.(Pick)
			picked[out] = picks || len(in) > 0 && picked[in[0]]
		}
	}
	return picked
}
