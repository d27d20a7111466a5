package cpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
)

// compiler turns ops into stages and sizes the memory that they need.
type compiler struct {
	*program
	packing    map[*backend.Matrix]*packedMatrix
	experts    map[backend.Expert]*expert
	allExperts []*expert // in the order of their use
	mapped     map[*backend.Matrix]bool
	planes     map[backend.Plane]planePlace
	err        error

	// The entry that is being compiled.
	*entry
	plan    *backend.Plan
	values  []*value
	readers [][]backend.Op
	angles  []angleTable
	op      int // its index
	// lastRead has the last reader of each value whose floats may then be overwritten.
	lastRead map[*value]int
}

// layOut builds a program that has no memory yet.
func (b *Backend) layOut(plan *backend.Plan, limits backend.Limits) (*program, error) {
	if limits.Rows < 1 || limits.Logits < 1 || limits.Context < 1 || limits.Pages < 0 || limits.Slots < 0 || limits.Drafts < 0 ||
		limits.Experts < 0 {
		return nil, fmt.Errorf("limits %+v leave no room for a pass", limits)
	}
	if err := plan.Check(); err != nil {
		return nil, err
	}
	c := &compiler{
		program: &program{Options: b.options, kernels: b.kernels, limits: limits, vocab: math.MaxInt32},
		packing: map[*backend.Matrix]*packedMatrix{}, mapped: map[*backend.Matrix]bool{}, planes: map[backend.Plane]planePlace{},
		experts: map[backend.Expert]*expert{},
	}
	ops := plan.Ops
	if plan.Draft != nil {
		ops = slices.Concat(ops, plan.Draft.Ops)
	}
	if err := c.addWeights(ops); err != nil {
		return nil, err
	}
	c.compileEntry(&c.main, plan, backend.None)
	if plan.Draft != nil {
		c.compileEntry(&c.draft, &plan.Draft.Plan, plan.Draft.Hidden)
	}
	return c.program, c.err
}

func (c *compiler) compileEntry(e *entry, plan *backend.Plan, hidden backend.Value) {
	c.entry, c.plan, c.angles = e, plan, nil
	c.survey()
	if hidden != backend.None {
		c.readers[hidden] = append(c.readers[hidden], nil) // the caller
		delete(c.lastRead, c.values[hidden])
	}
	delete(c.lastRead, c.values[plan.Logits])
	if c.Dump != nil {
		clear(c.lastRead)
	}
	for c.op = 0; c.op < len(plan.Ops); c.op++ {
		if c.Dump != nil && e == &c.main {
			c.compile(plan.Ops[c.op])
			c.dump(c.op)
		} else if fused := c.fuseGatedLinear(plan.Ops[c.op:]); fused > 0 {
			c.op += fused - 1
		} else {
			c.compile(plan.Ops[c.op])
		}
	}
	e.logits = c.values[plan.Logits]
	c.use(e.logits)
	if hidden != backend.None {
		e.hidden = c.values[hidden]
		c.use(e.hidden)
	}
	c.bufferBytes = max(c.bufferBytes, place(e.buffers))
}

// survey finds each value's readers and rows.
func (c *compiler) survey() {
	c.values, c.readers, c.lastRead = nil, make([][]backend.Op, len(c.plan.Widths)), map[*value]int{}
	for _, width := range c.plan.Widths {
		c.values = append(c.values, newValue(width))
	}
	for i, op := range c.plan.Ops {
		in, out := op.Operands()
		_, picked := op.(backend.Pick)
		for _, v := range in {
			c.readers[v], c.lastRead[c.values[v]] = append(c.readers[v], op), i
			picked = picked || c.values[v].picked
		}
		if picked {
			c.values[out].picked = true
		}
	}
}

func (c *compiler) compile(op backend.Op) {
	switch op := op.(type) {
	case backend.Embed:
		c.embed(op)
	case backend.Norm:
		c.norm(op)
	case backend.Rotary:
		c.rotary(op)
	case backend.Gate:
		c.gate(op)
	case backend.Add:
		c.add(op)
	case backend.Pick:
		c.pick(op)
	case backend.Linear:
		c.linear(op)
	case backend.Attention:
		c.attention(op)
	case backend.Conv:
		c.conv(op)
	case backend.Delta:
		c.delta(op)
	case backend.Route:
		c.route(op)
	case backend.Experts:
		c.compileExperts(op)
	case backend.Mix:
		c.mix(op)
	case backend.Hadamard:
		c.hadamard(op)
	case backend.Activate:
		c.activate(op)
	case backend.Mean:
		c.mean(op)
	case backend.Affinity:
		c.affinity(op)
	case backend.NGram:
		c.ngram(op)
	case backend.Store:
		c.store(op)
	case backend.Shift:
		c.shift(op)
	case backend.Recall:
		c.recall(op)
	case backend.Concat:
		c.concat(op)
	case backend.Scale:
		c.scale(op)
	case backend.DynamicConv:
		c.dynamicConv(op)
	case backend.Select:
		c.selectColumns(op)
	case backend.Gather:
		c.gather(op)
	case backend.GatherExperts:
		c.gatherExperts(op)
	case backend.SharedEmbed:
		c.sharedEmbed(op)
	default:
		c.err = fmt.Errorf("the CPU cannot run the op %T", op)
	}
}

// lastStage returns the stage that is being built, if it is an S.
func lastStage[S stage](c *compiler) (s S, ok bool) {
	if len(c.stages) > 0 {
		s, ok = c.stages[len(c.stages)-1].(S)
	}
	return s, ok
}

// keep makes a buffer live through the stage that is being built, creating it if need be.
func (c *compiler) keep(b **buffer, size int) {
	if *b == nil {
		*b = &buffer{size: roundUp(size, cacheLine), first: len(c.stages) - 1}
		c.buffers = append(c.buffers, *b)
	}
	(*b).last = len(c.stages) - 1
}

func (c *compiler) maxRows(v *value) int {
	if v.picked {
		return c.limits.Logits
	}
	return c.limits.Rows
}

// use declares that the stage that is being built reads or writes the floats of some values.
func (c *compiler) use(values ...*value) {
	for _, v := range values {
		c.useForms(v, forms{floats: true}, c.maxRows(v))
	}
}

func (c *compiler) useCodes(v *value) { c.useForms(v, forms{codes: true}, c.maxRows(v)) }

func (c *compiler) useForms(v *value, f forms, rows int) {
	if f.floats {
		c.keep(&v.floats, 4*rows*v.stride)
	}
	if f.codes {
		c.keep(&v.codes, kernel.QuantisedBytes(rows, v.width))
	}
}

// dumpStage shows one op's output. Standing between two ops, it also keeps them from sharing a stage.
type dumpStage struct {
	*program
	op  int
	out *value
}

func (c *compiler) dump(op int) {
	_, out := c.plan.Ops[op].Operands()
	if out == backend.None {
		return
	}
	c.stages = append(c.stages, &dumpStage{c.program, op, c.values[out]})
	c.use(c.values[out])
}

func (s *dumpStage) prepare() int { return 1 }

func (s *dumpStage) task(*worker, int) {
	for row := range s.rowCount(s.out) {
		s.Dump(s.op, row, s.out.row(row))
	}
}
