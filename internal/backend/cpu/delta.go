package cpu

import (
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/fmath"
	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/kernel/layout"
)

const (
	// deltaTokens is how many tokens one strip of state takes before the next strip has its turn.
	deltaTokens = 64
	lengthEps   = 1e-6
)

// deltaStage has a task for each value head of each run. A head's state is strips of
// [KeyDim][layout.DeltaColumns], the last padded with zeros.
type deltaStage struct {
	wholePlane
	op                    backend.Delta
	qkv, alpha, beta, out *value
	strips                int
}

func (c *compiler) delta(op backend.Delta) {
	strips := ceilDiv(op.ValueDim, layout.DeltaColumns)
	s := &deltaStage{
		c.addWholePlane(op.ValueHeads * strips * op.KeyDim * layout.DeltaColumns), op,
		c.values[op.QKV], c.values[op.Alpha], c.values[op.Beta], c.values[op.Out], strips,
	}
	c.stages = append(c.stages, s)
	c.use(s.qkv, s.alpha, s.beta, s.out)
	c.needScratch(func(scratch *carver) { s.carve(scratch) })
}

// carve returns room for the tokens' steps, and for their values, which the outputs replace.
func (s *deltaStage) carve(scratch *carver) (steps, values kernel.Rows) {
	return scratch.rows(deltaTokens+1, kernel.DeltaStepSize(s.op.KeyDim)), scratch.rows(deltaTokens, paddedStride(s.op.ValueDim))
}

func (s *deltaStage) prepare() int { return len(s.runs) * s.op.ValueHeads }

func (s *deltaStage) headState(slot, head int) []float32 {
	size := s.strips * s.op.KeyDim * layout.DeltaColumns
	return s.state(slot)[head*size:][:size]
}

func (s *deltaStage) task(w *worker, i int) {
	r, head := s.runs[i/s.op.ValueHeads], i%s.op.ValueHeads
	state := s.headState(r.Slot, head)
	if r.Start == 0 {
		clear(state)
	}
	done := 0
	for _, snapshot := range r.Snapshots {
		s.advance(w, state, head, r.firstRow+done, r.firstRow+snapshot.After)
		copy(s.headState(snapshot.Slot, head), state)
		done = snapshot.After
	}
	s.advance(w, state, head, r.firstRow+done, r.firstRow+len(r.Tokens))
}

// advance applies a range of the pass's rows to one head's state.
func (s *deltaStage) advance(w *worker, state []float32, head, from, to int) {
	op := &s.op
	steps, values := s.carve(&carver{memory: w.scratch})
	for ; from < to; from += deltaTokens {
		tokens := min(deltaTokens, to-from)
		for t := range tokens {
			s.setStep(steps.Row(t, steps.Stride), head, from+t)
			padded := values.Row(t, s.strips*layout.DeltaColumns)
			copied := copy(padded, s.qkv.row(from + t)[2*op.KeyHeads*op.KeyDim+head*op.ValueDim:][:op.ValueDim])
			clear(padded[copied:])
		}
		size := len(state) / s.strips
		for strip := range s.strips {
			columns := values.From(0, strip*layout.DeltaColumns)
			s.kernels.Delta(state[strip*size:][:size], steps.Data, columns, columns, tokens)
		}
		for t := range tokens {
			copy(s.out.row(from + t)[head*op.ValueDim:], values.Row(t, op.ValueDim))
		}
	}
}

func (s *deltaStage) setStep(step []float32, head, row int) {
	op := &s.op
	keyHead := head / (op.ValueHeads / op.KeyHeads)
	if op.Tiled {
		keyHead = head % op.KeyHeads
	}
	qkv := s.qkv.row(row)
	query, key := qkv[keyHead*op.KeyDim:][:op.KeyDim], qkv[(op.KeyHeads+keyHead)*op.KeyDim:][:op.KeyDim]
	decay := kernel.Exp(float32(op.Decay[head] * softplus(s.alpha.row(row)[head]+op.AlphaBias[head])))
	kernel.SetDeltaStep(step, decay, kernel.Sigmoid(s.beta.row(row)[head]),
		key, s.kernels.InverseLength(key, lengthEps),
		query, s.kernels.InverseLength(query, lengthEps)/float32(math.Sqrt(float64(op.KeyDim))))
}

func softplus(x float32) float32 {
	if x > 20 { // the difference from x is below float32's precision
		return x
	}
	return float32(fmath.Log(1 + float64(kernel.Exp(x))))
}
