package cpu

import "github.com/idem-llm/idem/internal/backend"

// The small ops that only drafters use.

func (c *compiler) concat(op backend.Concat) {
	out, parts := c.values[op.Out], make([]*value, len(op.In))
	for i, v := range op.In {
		parts[i] = c.values[v]
	}
	c.eachRow(func(_ *worker, row int) {
		dst := out.row(row)
		for _, part := range parts {
			dst = dst[copy(dst, part.row(row)):]
		}
	}, out, parts...)
}

func (c *compiler) scale(op backend.Scale) {
	k, in, out := c.kernels, c.values[op.In], c.values[op.Out]
	c.eachRow(func(_ *worker, row int) { k.Scale(out.row(row), in.row(row), op.Factor) }, out, in)
}

func (c *compiler) recall(op backend.Recall) {
	p, out := c.program, c.values[op.Out]
	plane := c.wholePlane()
	c.eachRow(func(_ *worker, row int) {
		if r := p.runs[p.runOf[row]]; r.Hidden != nil {
			copy(out.row(row), r.Hidden)
		} else {
			copy(out.row(row), plane.state(r.Slot))
		}
	}, out)
}

// dynamicConvStage has a task for each row. It is no rowStage, since it reads the rows before its own.
type dynamicConvStage struct {
	*program
	op                   backend.DynamicConv
	in, corrections, out *value
}

func (c *compiler) dynamicConv(op backend.DynamicConv) {
	s := &dynamicConvStage{c.program, op, c.values[op.In], c.values[op.Corrections], c.values[op.Out]}
	c.stages = append(c.stages, s)
	c.use(s.in, s.corrections, s.out)
}

func (s *dynamicConvStage) prepare() int { return len(s.tokens) }

func (s *dynamicConvStage) task(_ *worker, row int) {
	dst, size := s.out.row(row), s.op.Group
	groups := len(dst) / size
	clear(dst)
	for tap := range min(s.op.Taps, row-s.runs[s.runOf[row]].firstRow+1) {
		for group, correction := range s.corrections.row(row)[s.op.Offset+tap*groups:][:groups] {
			at := group * size
			sums, base := dst[at:][:size], s.op.Base[tap*len(dst)+at:][:size]
			for i, x := range s.in.row(row - tap)[at:][:size] {
				sums[i] += float32((base[i] + correction) * x)
			}
		}
	}
}
