package gpu

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// pieceStarts returns where the main plan may be cut: before a product's launch, while no route is in use, up to the Pick.
func pieceStarts(plan *backend.Plan) []int {
	starts, lastRead := []int{0}, map[backend.Value]int{}
	for i, op := range plan.Ops {
		in, _ := op.Operands()
		for _, v := range in {
			lastRead[v] = i
		}
	}
	free := 1 // the first op that no route reaches
	for i, op := range plan.Ops {
		switch op := op.(type) {
		case backend.Pick:
			return starts
		case backend.Route:
			free = max(free, lastRead[op.Out]+1)
		case backend.Linear:
			if earlier, ok := plan.Ops[max(i-1, 0)].(backend.Linear); i >= free && (!ok || earlier.In != op.In) {
				starts = append(starts, i)
			}
		}
	}
	return starts
}

// excerpt returns a plan with all the kernels of the program's, but without the layers that only repeat earlier ones.
// What those would have computed is an input.
func (c *compiled) excerpt(needed []use) (*backend.Plan, placement) {
	starts := pieceStarts(c.plan)
	pieceOf := func(op int) int {
		i, found := slices.BinarySearch(starts, op)
		if !found {
			i--
		}
		return i
	}
	kept := map[int]bool{len(starts) - 1: true}
	for _, u := range needed {
		if u.op >= 0 { // the next piece says how this one's last result is quantised
			kept[pieceOf(u.op)], kept[pieceOf(u.op)+1] = true, true
		}
	}
	for i, op := range c.plan.Ops {
		if stateful, ok := op.(backend.Stateful); ok {
			if name, _, _ := stateful.Planes(c.plan); name != 0 { // entries read it
				kept[pieceOf(i)] = true
			}
		}
	}
	whole, where := c.plan, placement{experts: map[int]bool{}}
	plan, written := &backend.Plan{Widths: whole.Widths, Entries: slices.Clone(whole.Entries)}, map[backend.Value]bool{}
	for i, op := range whole.Ops {
		if !kept[pieceOf(i)] || i < c.placement.cut {
			continue
		}
		in, out := op.Operands()
		for _, v := range in {
			if !written[v] {
				plan.Inputs, written[v] = append(plan.Inputs, v), true
			}
		}
		written[out], where.experts[len(plan.Ops)] = true, c.placement.experts[i]
		plan.Ops = append(plan.Ops, op)
	}
	for _, p := range plan.All() {
		isolate(p)
	}
	return plan, where
}

// isolate makes a plan exchange nothing with other ranks, and return every value that is wholly defined. Quantising
// would hide a small error in one from those that follow.
func isolate(p *backend.Plan) {
	p.Ops, p.Logits, p.Results = slices.Clone(p.Ops), backend.None, nil
	for i, op := range p.Ops {
		_, out := op.Operands()
		defined := out != backend.None
		switch op := op.(type) {
		case backend.Experts:
			defined = !slices.Contains(op.Experts, backend.Expert{})
		case backend.Gather:
			defined = !op.ToFirst || op.Peers.Rank() == 0
			op.Peers, op.Quantised = alone(op.Peers.Rank()), false
			p.Ops[i] = op
		case backend.GatherExperts:
			op.Peers = alone(op.Peers.Rank())
			p.Ops[i] = op
		case backend.SharedEmbed:
			op.Peers = alone(op.Peers.Rank())
			p.Ops[i] = op
		}
		if defined {
			p.Results = append(p.Results, out)
		}
	}
}

// alone is a rank whose peers send zeros.
type alone int

func (a alone) Rank() int                              { return int(a) }
func (a alone) Gather(parts []byte, sizes []int) error { return a.AllGather(parts, sizes) }

func (a alone) AllGather(parts []byte, sizes []int) error {
	for rank, size := range sizes {
		if rank != int(a) {
			clear(parts[:size])
		}
		parts = parts[size:]
	}
	return nil
}
