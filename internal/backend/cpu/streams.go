package cpu

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
)

func (c *compiler) mean(op backend.Mean) {
	k, in, out := c.kernels, c.values[op.In], c.values[op.Out]
	share := 1 / float32(in.width/out.width)
	c.eachRow(func(_ *worker, row int) {
		dst, x := out.row(row), in.row(row)
		for at := copy(dst, x); at < len(x); at += len(dst) {
			k.Add(dst, dst, x[at:])
		}
		k.Scale(dst, dst, share)
	}, out, in)
}

func (c *compiler) affinity(op backend.Affinity) {
	k, a, b, out := c.kernels, c.values[op.A], c.values[op.B], c.values[op.Out]
	size := a.width / out.width
	c.eachRow(func(_ *worker, row int) {
		dst := out.row(row)
		for i := range dst {
			dst[i] = arith.Affinity(k.Dot(a.row(row)[i*size:][:size], b.row(row)[i*size:]), size)
		}
	}, out, a, b)
}
