package cpu

import (
	"fmt"
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/kernel"
)

// compiler turns ops into stages and sizes the memory that they need.
type compiler struct {
	*program
	plan    *backend.Plan
	values  []*value
	readers [][]backend.Op
	packing map[*backend.Matrix]*packedMatrix
	angles  []angleTable
}

// layOut builds a program that has no memory yet.
func (b *Backend) layOut(plan *backend.Plan, limits backend.Limits) (*program, error) {
	if limits.Rows < 1 || limits.Logits < 1 || limits.Context < 1 || limits.Pages < 0 || limits.Slots < 0 {
		return nil, fmt.Errorf("limits %+v leave no room for a pass", limits)
	}
	if err := plan.Check(); err != nil {
		return nil, err
	}
	c := &compiler{
		program: &program{Options: b.options, kernels: b.kernels, limits: limits, vocab: math.MaxInt32},
		plan:    plan, readers: make([][]backend.Op, len(plan.Widths)), packing: map[*backend.Matrix]*packedMatrix{},
	}
	if err := c.survey(); err != nil {
		return nil, err
	}
	for i := 0; i < len(plan.Ops); i++ {
		if c.Dump != nil {
			c.compile(plan.Ops[i])
			c.dump(i)
		} else if fused := c.fuseGatedLinear(plan.Ops[i:]); fused > 0 {
			i += fused - 1
		} else {
			c.compile(plan.Ops[i])
		}
	}
	c.logits = c.values[plan.Logits]
	c.logits.floats.last = len(c.stages)
	c.bufferBytes = place(c.buffers)
	return c.program, nil
}

// survey finds each value's readers and rows, and lays the weights out in the order of their use.
func (c *compiler) survey() error {
	for _, width := range c.plan.Widths {
		c.values = append(c.values, &value{width: width, stride: paddedStride(width)})
	}
	for _, op := range c.plan.Ops {
		in, out := op.Operands()
		_, c.values[out].picked = op.(backend.Pick)
		for _, v := range in {
			c.readers[v] = append(c.readers[v], op)
			c.values[out].picked = c.values[out].picked || c.values[v].picked
		}
		if linear, ok := op.(backend.Linear); ok {
			if err := c.addMatrix(linear.Weight); err != nil {
				return err
			}
		}
	}
	return nil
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
		c.keep(&v.floats, 4*c.maxRows(v)*v.stride)
	}
}

func (c *compiler) useCodes(v *value) { c.keep(&v.codes, kernel.QuantisedBytes(c.maxRows(v), v.width)) }

// dumpStage shows one op's output. Standing between two ops, it also keeps them from sharing a stage.
type dumpStage struct {
	*program
	op  int
	out *value
}

func (c *compiler) dump(op int) {
	_, out := c.plan.Ops[op].Operands()
	c.stages = append(c.stages, &dumpStage{c.program, op, c.values[out]})
	c.use(c.values[out])
}

func (s *dumpStage) prepare() int { return 1 }

func (s *dumpStage) task(*worker, int) {
	for row := range s.rowCount(s.out) {
		s.Dump(s.op, row, s.out.row(row))
	}
}
