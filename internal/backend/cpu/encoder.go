package cpu

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/arith"
)

// The row-wise ops of encoders. They are put together from other ops' kernels: a product with 1 is exact, so a
// Blend with ones adds a number to a row, and ScaleByGain by 1 multiplies two rows.

// geluPiece is the columns that stay in the first-level cache through all of GELU's steps.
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
	k, in, out, one, terms := c.kernels, c.values[op.In], c.values[op.Out], ones(geluPiece), arith.GELUTerms(op.Tanh)
	carve := func(scratch *carver, n int) (cut, square, p []float32) {
		return scratch.floats(n), scratch.floats(n), scratch.floats(n)
	}
	c.needScratch(func(scratch *carver) { carve(scratch, geluPiece) })
	c.inPlace(out, in)
	c.eachRow(func(w *worker, row int) {
		for at := 0; at < in.width; at += geluPiece {
			x := in.row(row)[at:min(at+geluPiece, in.width)]
			cut, square, p := carve(&carver{memory: w.scratch}, len(x))
			k.Clamp(cut, x, -arith.GELULimit, arith.GELULimit)
			k.ScaleByGain(square, cut, cut, 1)
			k.Scale(p, square, terms[0])
			k.Blend(p, one, 1, terms[1])
			for _, term := range terms[2:] {
				k.ScaleByGain(p, p, square, 1)
				k.Blend(p, one, 1, term)
			}
			k.ScaleByGain(p, p, cut, 1)
			k.GateSigmoid(out.row(row)[at:][:len(x)], p, x)
		}
	}, out, in)
}
