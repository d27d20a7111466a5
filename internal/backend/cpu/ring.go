package cpu

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
)

// ring keeps a window's keys and values in the slot: for each head, leaves that the tiles take in turn.
//
// A pass's rows would overwrite what its earlier rows still see, and may be guesses. So attention
// reads them from scratch, and the ring, as a stage, takes the firm ones afterwards.
type ring struct {
	plane          *kvPlane
	window, leaves int
	fresh          *buffer  // for each head, leaves that are numbered by the pass's rows
	log            draftLog // a row's keys and then its values
}

func (c *compiler) addRing(p *kvPlane, op backend.Store) *ring {
	g := &ring{plane: p, window: op.Window, leaves: ceilDiv(op.Window, tile)}
	p.offset = c.placePlane(op.Plane, &c.slotBytes, p.heads*g.leaves*p.size)
	return g
}

// keepFresh declares that the stage that is being built uses the scratch leaves.
func (c *compiler) keepFresh(g *ring) { c.keep(&g.fresh, g.plane.heads*g.freshLeaves()*g.plane.size) }

// keepRing declares that it does the ring's tasks.
func (c *compiler) keepRing(g *ring) {
	c.use(g.plane.k, g.plane.v)
	g.log = c.addLog(g, 2*g.plane.k.width)
}

func (g *ring) freshLeaves() int { return ceilDiv(g.plane.limits.Rows, tile) }

func (g *ring) freshLeaf(head, row int) []byte {
	size := g.plane.size
	return g.fresh.bytes[(head*g.freshLeaves()+row/tile)*size:][:size]
}

// state returns all of a head's leaves.
func (g *ring) state(slot, head int) []byte {
	size := g.leaves * g.plane.size
	return g.plane.Slot(slot)[g.plane.offset+head*size:][:size]
}

func (g *ring) leaf(slot, head, position int) []byte {
	size := g.plane.size
	return g.state(slot, head)[position/tile%g.leaves*size:][:size]
}

func (g *ring) parts() int   { return g.plane.heads }
func (g *ring) prepare() int { return len(g.plane.runs) * g.parts() }

func (g *ring) task(w *worker, i int) {
	p := g.plane
	r, head := &p.runs[i/p.heads], i%p.heads
	keys, values := p.k.rows().From(r.firstRow, head*p.headDim), p.v.rows().From(r.firstRow, head*p.headDim)
	if r.Start == 0 {
		clear(g.state(r.Slot, head))
	}
	done := 0
	advance := func(to int) {
		if to > done {
			g.advance(w, r.Slot, head, r.Start+done, keys.From(done, 0), values.From(done, 0), to-done)
		}
		done = to
	}
	for _, snapshot := range r.Snapshots {
		advance(snapshot.After)
		copy(g.state(snapshot.Slot, head), g.state(r.Slot, head))
	}
	advance(r.firm)
	for t := 0; g.log.buffer != nil && t < r.Drafts; t++ {
		logged := g.log.from(r.firstDraft+t, head*p.headDim).Data
		copy(logged, keys.Row(r.firm+t, p.headDim))
		copy(logged[p.k.width:], values.Row(r.firm+t, p.headDim))
	}
}

// advance writes some rows from a position on, but for those that the later ones would overwrite.
func (g *ring) advance(w *worker, slot, head, position int, keys, values kernel.Rows, rows int) {
	p := g.plane
	for t := max(0, rows-g.leaves*tile); t < rows; t++ {
		p.write(p.kernels, w, g.leaf(slot, head, position+t), (position+t)%tile, keys.Row(t, p.headDim), values.Row(t, p.headDim))
	}
}

func (g *ring) replay(w *worker, d *drafted, head int) {
	keys := g.log.from(d.first, head*g.plane.headDim)
	g.advance(w, d.slot, head, d.position, keys, keys.From(0, g.plane.k.width), d.keep)
}
