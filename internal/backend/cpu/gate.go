package cpu

import (
	"math"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
)

// gating is the arithmetic of a Gate.
type gating struct {
	kernels *kernel.Set
	apply   func(dst, gate, x []float32)
	clamp   float32
}

func (p *program) gating(op backend.Gate) gating {
	if op.Activation == backend.Sigmoid {
		return gating{p.kernels, p.kernels.GateSigmoid, op.Clamp}
	}
	return gating{p.kernels, p.kernels.GateSiLU, op.Clamp}
}

// cutGate returns gate, or its clamped copy in room.
func (g *gating) cutGate(room, gate []float32) []float32 {
	return g.cut(room, gate, float32(math.Inf(-1)))
}

// cutInput does the same for what the gate multiplies.
func (g *gating) cutInput(room, x []float32) []float32 { return g.cut(room, x, -g.clamp) }

func (g *gating) cut(room, x []float32, low float32) []float32 {
	if g.clamp > 0 {
		g.kernels.Clamp(room, x, low, g.clamp)
		return room
	}
	return x
}

func ones(n int) []float32 { return slices.Repeat([]float32{1}, n) }

func (c *compiler) gate(op backend.Gate) {
	g, out, gate, in := c.gating(op), c.values[op.Out], c.values[op.Gate], c.values[op.In]
	c.needScratch(func(scratch *carver) { scratch.floats(gate.width) })
	c.inPlace(out, in)
	if gate.width == in.width {
		c.eachRow(func(w *worker, row int) {
			dst := out.row(row)
			g.apply(dst, g.cutGate(w.scratch[:gate.width], gate.row(row)), g.cutInput(dst, in.row(row)))
		}, out, gate, in)
		return
	}
	unit, size := ones(gate.width), in.width/gate.width
	c.eachRow(func(w *worker, row int) {
		dst, factors := out.row(row), w.scratch[:gate.width]
		g.apply(factors, g.cutGate(factors, gate.row(row)), unit)
		x := g.cutInput(dst, in.row(row))
		for i, factor := range factors {
			g.kernels.Scale(dst[i*size:][:size], x[i*size:], factor)
		}
	}, out, gate, in)
}

func (c *compiler) activate(op backend.Activate) {
	k, in, out := c.kernels, c.values[op.In], c.values[op.Out]
	unit := ones(in.width)
	c.eachRow(func(_ *worker, row int) { k.GateSiLU(out.row(row), in.row(row), unit) }, out, in)
}
