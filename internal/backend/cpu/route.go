package cpu

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
)

func (c *compiler) route(op backend.Route) {
	k, in, out := c.kernels, c.values[op.In], c.values[op.Out]
	c.needScratch(func(scratch *carver) { scratch.floats(in.stride) })
	c.eachRow(func(w *worker, row int) {
		shares := w.scratch[:copy(w.scratch, in.row(row))]
		_, sum := k.Softmax(shares)
		arith.Route(out.row(row), in.row(row), shares, sum, op.Normalise)
	}, out, in)
}

func (c *compiler) mix(op backend.Mix) {
	k, in, routes, out := c.kernels, c.values[op.In], c.values[op.Routes], c.values[op.Out]
	c.eachRow(func(_ *worker, row int) {
		dst, results, weights := out.row(row), in.row(row), routes.row(row)[routes.width/2:]
		k.Scale(dst, results, weights[0])
		for i := 1; i < len(weights); i++ {
			k.Blend(dst, results[i*len(dst):], 1, weights[i])
		}
	}, out, in, routes)
}
