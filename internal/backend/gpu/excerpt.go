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
// What those would have computed is an input, and every value that nothing reads is a result.
func (c *compiled) excerpt(needed usage) (*backend.Plan, placement) {
	starts := pieceStarts(c.plan)
	pieceOf := func(op int) int {
		i, found := slices.BinarySearch(starts, op)
		if !found {
			i--
		}
		return i
	}
	kept := map[int]bool{len(starts) - 1: true}
	for _, op := range needed {
		if op >= 0 { // the next piece says how this one's last result is quantised
			kept[pieceOf(op)], kept[pieceOf(op)+1] = true, true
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
	plan := &backend.Plan{Widths: whole.Widths, Logits: whole.Logits, Entries: whole.Entries}
	written, read := map[backend.Value]bool{}, map[backend.Value]bool{whole.Logits: true}
	for i, op := range whole.Ops {
		if !kept[pieceOf(i)] || i < c.placement.cut {
			continue
		}
		in, out := op.Operands()
		for _, v := range in {
			if !written[v] {
				plan.Inputs = append(plan.Inputs, v)
			}
			written[v], read[v] = true, true
		}
		written[out], where.experts[len(plan.Ops)] = true, c.placement.experts[i]
		plan.Ops = append(plan.Ops, op)
	}
	for _, op := range plan.Ops {
		if _, out := op.Operands(); out != backend.None && !read[out] {
			plan.Results = append(plan.Results, out)
		}
	}
	if !written[plan.Logits] {
		plan.Logits = backend.None
	}
	return withoutPeers(plan), where
}

// withoutPeers returns a plan that exchanges nothing with other ranks: their parts are zeros.
func withoutPeers(whole *backend.Plan) *backend.Plan {
	plan := *whole
	plan.Entries = slices.Clone(whole.Entries)
	for _, p := range plan.All() {
		p.Ops = slices.Clone(p.Ops)
		for i, op := range p.Ops {
			switch op := op.(type) {
			case backend.Gather:
				if op.ToFirst && op.Peers.Rank() > 0 { // which is left undefined here, so its input is compared
					p.Results = append(slices.DeleteFunc(slices.Clone(p.Results), func(v backend.Value) bool { return v == op.Out }), op.In)
					p.Logits = backend.None
				}
				op.Peers, op.Quantised = alone(op.Peers.Rank()), false
				p.Ops[i] = op
			case backend.GatherExperts:
				op.Peers = alone(op.Peers.Rank())
				p.Ops[i] = op
			case backend.SharedEmbed:
				op.Peers = alone(op.Peers.Rank())
				p.Ops[i] = op
			}
		}
	}
	return &plan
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
