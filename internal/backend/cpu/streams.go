package cpu

import (
	"math"

	"github.com/idem-llm/idem/internal/backend"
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
	const floor = 1e-6
	k, a, b, out := c.kernels, c.values[op.A], c.values[op.B], c.values[op.Out]
	size := a.width / out.width
	root := math.Sqrt(float64(size))
	c.eachRow(func(_ *worker, row int) {
		dst := out.row(row)
		for i := range dst {
			d := float64(k.Dot(a.row(row)[i*size:][:size], b.row(row)[i*size:])) / root
			dst[i] = 0
			if d != 0 {
				dst[i] = float32(math.Copysign(math.Sqrt(max(math.Abs(d), floor)), d))
			}
		}
	}, out, a, b)
}
