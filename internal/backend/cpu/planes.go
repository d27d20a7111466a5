package cpu

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
)

// wholePlane is one op's part of every slot, in float32.
type wholePlane struct {
	*program
	offset, size int
}

func (c *compiler) addWholePlane(name backend.Plane, values int) wholePlane {
	return wholePlane{c.program, c.placePlane(name, &c.slotBytes, roundUp(4*values, cacheLine)), 4 * values}
}

func (p *wholePlane) state(slot int) []float32 {
	return mem.As[float32](p.Slot(slot)[p.offset:][:p.size])
}

// planePlace is where a plane lies in a page or a slot.
type planePlace struct {
	unit         *int // the size of a page or of a slot
	offset, size int
}

// placePlane returns a plane's offset. The main plan's planes lengthen the unit; a draft's exist already.
func (c *compiler) placePlane(name backend.Plane, unit *int, size int) int {
	place, exists := c.planes[name]
	switch {
	case c.entry == &c.main && !exists:
		place = planePlace{unit, *unit, size}
		*unit += size
		if name != 0 {
			c.planes[name] = place
		}
	case c.entry == &c.main:
		c.err = fmt.Errorf("two ops of the plan keep plane %d", name)
	case place.unit != unit || place.size != size:
		c.err = fmt.Errorf("the plan keeps no plane %d of the shape that its draft reads", name)
	}
	return place.offset
}
