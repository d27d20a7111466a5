package cpu

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// rowStage is consecutive ops that read only their own row, so a row goes through all of them while
// it is in the cache.
type rowStage struct {
	*program
	shape   *value
	steps   []func(w *worker, row int)
	touched []*value
}

func (s *rowStage) prepare() int { return s.rowCount(s.shape) }

func (s *rowStage) task(w *worker, row int) {
	for _, step := range s.steps {
		step(w, row)
	}
}

// eachRow adds a step that runs on each row of out, and uses the floats of out and in.
func (c *compiler) eachRow(step func(w *worker, row int), out *value, in ...*value) {
	s, ok := lastStage[*rowStage](c)
	if !ok || s.shape.picked != out.picked {
		s = &rowStage{program: c.program, shape: out}
		c.stages = append(c.stages, s)
	}
	s.steps = append(s.steps, step)
	for _, v := range slices.Backward(s.touched) {
		c.takeOver(out, v, c.op-1)
	}
	s.touched = append(append(s.touched, in...), out)
	c.use(out)
	c.use(in...)
}

// inPlace lets the next step write out over in, if nothing reads in later.
func (c *compiler) inPlace(out, in *value) { c.takeOver(out, in, c.op) }

// takeOver gives out the floats of v, if no op after the given one reads them. A step then writes a row
// that it has in the cache, where a buffer of its own would have to be fetched.
func (c *compiler) takeOver(out, v *value, op int) {
	if last, ok := c.lastRead[v]; ok && last <= op && out.floats == nil && v.stride == out.stride && v.picked == out.picked {
		out.floats = v.floats
		delete(c.lastRead, v)
	}
}

func (c *compiler) input(i int, out *value) {
	p := c.program
	c.eachRow(func(_ *worker, row int) { copy(out.row(row), p.inputs[i][row*out.width:]) }, out)
}

func (c *compiler) norm(op backend.Norm) {
	k, in, out := c.kernels, c.values[op.In], c.values[op.Out]
	size := len(op.Gain) / max(op.Streams, 1)
	c.inPlace(out, in)
	c.eachRow(func(_ *worker, row int) {
		dst, x := out.row(row), in.row(row)
		for at := 0; at < len(x); at += size {
			k.Norm(dst[at:], x[at:], op.Gain[at%len(op.Gain):][:size], op.Eps)
		}
	}, out, in)
}

func (c *compiler) add(op backend.Add) {
	k, out, a, b := c.kernels, c.values[op.Out], c.values[op.A], c.values[op.B]
	c.inPlace(out, a)
	c.inPlace(out, b)
	c.eachRow(func(_ *worker, row int) { k.Add(out.row(row), a.row(row), b.row(row)) }, out, a, b)
}

func (c *compiler) pick(op backend.Pick) {
	p, in, out := c.program, c.values[op.In], c.values[op.Out]
	c.eachRow(func(_ *worker, row int) { copy(out.row(row), in.row(p.picks[row])) }, out, in)
}

// quantise gives v its int8 form, once for all the products that read it.
func (c *compiler) quantise(v *value) {
	if v.codes != nil {
		return
	}
	p := c.program
	c.eachRow(func(_ *worker, row int) { p.kernels.QuantiseRow(p.quantised(v).From(row, 0), v.row(row)) }, v)
	c.useCodes(v)
}
