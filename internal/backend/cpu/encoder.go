package cpu

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
)

// The row-wise ops of encoders. A product with 1 is exact, so a Blend with ones adds a number to a row.

// geluPiece is the columns that stay in the first-level cache through both of GELU's steps.
const geluPiece = 1024

func (c *compiler) layerNorm(op backend.LayerNorm) {
	k, in, out, one := c.kernels, c.values[op.In], c.values[op.Out], ones(len(op.Gain))
	c.inPlace(out, in)
	c.eachRow(func(_ *worker, row int) {
		copy(out.row(row), in.row(row))
		for x := range slices.Chunk(out.row(row), len(one)) {
			k.Blend(x, one, 1, -(k.Dot(x, one) / float32(len(x))))
			k.Norm(x, x, op.Gain, op.Eps)
			k.Add(x, x, op.Bias)
		}
	}, out, in)
}

func (c *compiler) gelu(op backend.GELU) {
	k, in, out, terms := c.kernels, c.values[op.In], c.values[op.Out], kernel.GELUTerms(op.Tanh)
	c.needScratch(func(scratch *carver) { scratch.floats(geluPiece) })
	c.inPlace(out, in)
	c.eachRow(func(w *worker, row int) {
		gates := (&carver{memory: w.scratch}).floats(geluPiece)
		for at := 0; at < in.width; at += geluPiece {
			k.GELU(out.row(row)[at:min(at+geluPiece, in.width)], in.row(row)[at:], terms, gates)
		}
	}, out, in)
}
