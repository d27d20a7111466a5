package gpu

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
)

// hostPlan is what runs on the CPU. Its main plan is the lookups and the first layers of the device's, and runs
// before any launch. It has an entry for the lookups of each other entry, and a row-wise one for each step between launches.
type hostPlan struct {
	backend.Plan
	origins []int // of each op of its main plan, in the device's
}

// isLookup reports whether an op reads a table by token. Those stay in their files, since a pass reads few of their rows.
func isLookup(op backend.Op) bool {
	switch op.(type) {
	case backend.Embed, backend.SharedEmbed, backend.NGram:
		return true
	}
	return false
}

// runsFirst reports whether the host runs an op of an entry before any launch.
func (c *compiled) runsFirst(entry, op int) bool {
	if entry > 0 {
		return isLookup(c.plan.Entries[entry-1].Ops[op])
	}
	return op < c.placement.cut || isLookup(c.plan.Ops[op])
}

// runsBetween reports whether the host runs an op between two launches.
func (c *compiler) runsBetween(op int) bool {
	switch c.plan.Ops[op].(type) {
	case backend.GatherExperts:
		return true
	case backend.Experts:
		return c.number == 0 && c.placement.experts[op]
	case backend.Mix: // which leaves less to send back
		return op > 0 && c.runsBetween(op-1)
	}
	return false
}

// firstOps returns the numbers of the ops that run first, in the order in which they do. That order is the same
// on every rank, wherever each has its cut.
func (c *compiled) firstOps(entry int) (numbers []int) {
	ops := c.plan.All()[entry].Ops
	for _, lookups := range []bool{true, false} {
		for i, op := range ops {
			if c.runsFirst(entry, i) && isLookup(op) == lookups {
				numbers = append(numbers, i)
			}
		}
	}
	return numbers
}

// hostPart returns a plan of some ops. Its results are their outputs that anything else reads.
func hostPart(whole *backend.Plan, numbers []int) backend.Plan {
	part := backend.Plan{Widths: whole.Widths, Logits: backend.None}
	wanted := map[backend.Value]bool{whole.Logits: true}
	for _, v := range whole.Results {
		wanted[v] = true
	}
	for i, op := range whole.Ops {
		if in, _ := op.Operands(); len(in) > 0 && !slices.Contains(numbers, i) {
			for _, v := range in {
				wanted[v] = true
			}
		}
	}
	for _, i := range numbers {
		op := whole.Ops[i]
		if gather, ok := op.(backend.Gather); ok { // as on the ranks where it is on the device
			gather.Quantised = false
			op = gather
		}
		part.Ops = append(part.Ops, op)
		if _, out := op.Operands(); out != backend.None && wanted[out] {
			part.Results = append(part.Results, out)
		}
	}
	return part
}

// hostEntry names the entry of the host's plan that has an entry's lookups or, from 1 on, one of its steps.
func hostEntry(entry, step int) string {
	if entry+step == 0 {
		return ""
	}
	return fmt.Sprint(entry, ".", step)
}

func (c *compiler) addLookups() {
	numbers := c.firstOps(c.number)
	part := hostPart(c.plan, numbers)
	for _, v := range part.Results {
		c.lookups = append(c.lookups, c.arriving(c.value(v)))
	}
	c.first = hostEntry(c.number, 0)
	if c.number == 0 {
		part.Inputs = c.plan.Inputs
		c.host = hostPlan{part, numbers}
	} else if len(c.lookups) > 0 {
		c.host.Entries = append(c.host.Entries, backend.Entry{Name: c.first, Plan: part})
	}
}

// hostStep is work between two segments. It is given the rows that it reads, end to end.
type hostStep struct {
	in, out []transfer
	run     func(p *program, s *hostStep, in [][]float32, rows int) error // fills the pinned bytes of out
}

// endSegment adds a step. What it downloads comes after the uploads before it, so all steps can share their pinned bytes.
func (c *compiler) endSegment(in, out []backend.Value, run func(p *program, s *hostStep, in [][]float32, rows int) error) {
	c.endRows()
	c.time++
	early, s := c.staged, &hostStep{run: run}
	c.staged = 0
	for _, v := range in {
		s.in = append(s.in, c.staging(c.value(v), c.picked[v]))
	}
	for _, v := range out {
		s.out = append(s.out, c.staging(c.value(v), c.picked[v]))
	}
	c.staged, c.segments[len(c.segments)-1].then = early, s
	c.segments = append(c.segments, &segment{})
}

// addHostOps compiles the consecutive ops that run between launches, from the one at hand.
func (c *compiler) addHostOps() {
	var numbers []int
	picked := func(op int) bool {
		_, out := c.plan.Ops[op].Operands()
		return c.picked[out]
	}
	for i := c.op; i < len(c.plan.Ops) && c.runsBetween(i) && picked(i) == picked(c.op); i++ {
		numbers = append(numbers, i)
	}
	c.op = numbers[len(numbers)-1]
	part, have := hostPart(c.plan, numbers), map[backend.Value]bool{}
	var routes []backend.Op // are computed again, since a plan must show where its routes come from
	var need func(op backend.Op)
	need = func(op backend.Op) {
		in, out := op.Operands()
		for _, v := range in {
			i := slices.IndexFunc(c.plan.Ops, func(op backend.Op) bool {
				route, ok := op.(backend.Route)
				return ok && route.Out == v
			})
			switch {
			case have[v]:
			case i >= 0:
				need(c.plan.Ops[i])
				routes = append(routes, c.plan.Ops[i])
			default:
				part.Inputs, have[v] = append(part.Inputs, v), true
			}
		}
		have[out] = true
	}
	for _, op := range part.Ops {
		need(op)
	}
	part.Ops = append(routes, part.Ops...)
	name := hostEntry(c.number, len(c.segments))
	c.host.Entries = append(c.host.Entries, backend.Entry{Name: name, Plan: part})
	c.endSegment(part.Inputs, part.Results, func(p *program, s *hostStep, in [][]float32, _ int) error {
		p.hostBatch = backend.Batch{Entry: name, Inputs: in}
		return p.runHost(s.out)
	})
}

// gather exchanges floats, in the CPU's order: each rank's rows in turn.
func (c *compiler) gather(op backend.Gather) {
	rank, collect := op.Peers.Rank(), op.Peers.AllGather
	if op.ToFirst {
		collect = op.Peers.Gather
	}
	in, out, sizes := []backend.Value{op.In}, []backend.Value{op.Out}, make([]int, len(op.Columns))
	if op.Columns[rank].Len() == 0 {
		in = nil
	}
	width, before := slices.Concat(op.Columns...).Len(), slices.Concat(op.Columns[:rank]...).Len()
	c.wireFloats = max(c.wireFloats, width*c.mostRows(c.extent(op.Out)))
	c.endSegment(in, out, func(p *program, s *hostStep, in [][]float32, rows int) error {
		parts := p.wire[:rows*width]
		for _, own := range in {
			copy(parts[rows*before:], own)
		}
		for r, spans := range op.Columns {
			sizes[r] = 4 * rows * spans.Len()
		}
		if err := collect(mem.Bytes(parts), sizes); err != nil || op.ToFirst && rank > 0 {
			return err
		}
		for _, spans := range op.Columns {
			for row := range rows {
				for _, span := range spans {
					parts = parts[copy(s.out[0].row(p.staging, row)[span.From:span.To], parts):]
				}
			}
		}
		return nil
	})
}

// runHost runs the host's batch, and leaves its results where they are uploaded from.
func (p *program) runHost(results []transfer) error {
	if err := p.cpu.Run(&p.hostBatch, &p.hostOutputs); err != nil {
		return err
	}
	for i, rows := range p.hostOutputs.Results {
		for n, row := range rows {
			copy(results[i].row(p.staging, n), row)
		}
	}
	return nil
}

// runFirst makes the host's copies of state, and runs its ops that come before any launch.
func (p *program) runFirst(e *entry, batch *backend.Batch) error {
	own := backend.Batch{Entry: e.first, Runs: append(p.hostRuns[:0], batch.Runs...), PageCopies: batch.PageCopies, SlotCopies: batch.SlotCopies}
	p.hostRuns = own.Runs
	for i := range own.Runs {
		own.Runs[i].Hidden = nil
	}
	switch {
	case e.first == "":
		own.Inputs = batch.Inputs
	case len(e.lookups) > 0:
	case len(batch.PageCopies)+len(batch.SlotCopies) > 0:
		own.Entry, own.Runs, own.Inputs = "", nil, make([][]float32, len(p.host.Inputs))
	default:
		return nil
	}
	p.hostBatch = own
	return p.runHost(e.lookups)
}
