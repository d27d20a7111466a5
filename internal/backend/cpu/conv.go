package cpu

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/mem"
)

// wholePlane is one op's part of every slot, in float32.
type wholePlane struct {
	*program
	offset, size int
}

func (c *compiler) addWholePlane(values int) wholePlane {
	plane := wholePlane{c.program, c.slotBytes, 4 * values}
	c.slotBytes += roundUp(plane.size, cacheLine)
	return plane
}

func (p *wholePlane) state(slot int) []float32 {
	return mem.As[float32](p.Slot(slot)[p.offset:][:p.size])
}

// convChannels is the width of a task.
const convChannels = 512

// convStage keeps its last inputs as rows, oldest first.
type convStage struct {
	wholePlane
	in, out *value
	taps    int
	packed  []float32
}

func (c *compiler) conv(op backend.Conv) {
	in, out := c.values[op.In], c.values[op.Out]
	c.stages = append(c.stages, &convStage{c.addWholePlane((op.Taps - 1) * in.width), in, out, op.Taps, kernel.PackTaps(op.Kernel, op.Taps)})
	c.use(in, out)
}

func (s *convStage) prepare() int { return len(s.runs) * ceilDiv(s.in.width, convChannels) }

func (s *convStage) task(w *worker, i int) {
	strips, kept := ceilDiv(s.in.width, convChannels), s.taps-1
	r, channel := s.runs[i/strips], i%strips*convChannels
	width := min(convChannels, s.in.width-channel)
	history := func(slot, n int) []float32 { return s.state(slot)[n*s.in.width+channel:][:width] }
	input := func(t int) []float32 {
		if t < 0 {
			return history(r.Slot, kept+t)
		}
		return s.in.rows().From(r.firstRow+t, channel).Data[:width]
	}
	save := func(slot, after int) {
		for n := range kept {
			copy(history(slot, n), input(after-kept+n))
		}
	}

	for n := 0; r.Start == 0 && n < kept; n++ {
		clear(history(r.Slot, n))
	}
	for t := range r.Tokens {
		w.inputs = w.inputs[:0]
		for n := t - kept; n <= t; n++ {
			w.inputs = append(w.inputs, input(n))
		}
		s.kernels.Convolve(s.out.rows().From(r.firstRow+t, channel).Data[:width], w.inputs, s.packed[channel*s.taps:])
	}
	for _, snapshot := range r.Snapshots {
		save(snapshot.Slot, snapshot.After)
	}
	save(r.Slot, len(r.Tokens))
}
