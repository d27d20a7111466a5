package cpu

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/layout"
)

// kvPlane is one attention op's keys and values. In each page it has, head by head, one leaf, or a leaf
// for each block of an index. With a window they lie in a ring instead.
type kvPlane struct {
	*program
	leafFormat
	offset, heads int
	k, v          *value
	ring          *ring      // or nil
	index         *blockKeys // or nil
}

// store adds the stages that keep an op's keys and values.
func (c *compiler) store(op backend.Store) {
	if plane := c.addKVPlane(op); plane != nil && plane.ring != nil {
		c.stages = append(c.stages, plane.ring)
		c.keepRing(plane.ring)
	} else if plane != nil {
		c.addStoreStage(plane)
	}
}

// addKVPlane returns nil, and leaves an error, if no plane can have the op's shape.
func (c *compiler) addKVPlane(op backend.Store) *kvPlane {
	positions := tile
	if op.Index != nil {
		positions = op.Index.Block
	}
	switch {
	case op.Storage == backend.StoreQ8 && op.HeadDim%layout.Block != 0:
		c.err = fmt.Errorf("the cache type q8_0 needs heads of a multiple of %d values, and this model's have %d: use f16",
			layout.Block, op.HeadDim)
		return nil
	case tile%positions != 0:
		c.err = fmt.Errorf("sparse attention in blocks of %d positions is not supported: their length must divide %d", positions, tile)
		return nil
	}
	p := &kvPlane{
		program: c.program, leafFormat: newLeafFormat(op.Storage, op.HeadDim, positions), heads: op.KVHeads,
		k: c.values[op.K], v: c.values[op.V],
	}
	c.encodedBytes = max(c.encodedBytes, p.writeBytes())
	switch size := p.heads * p.headBytes(); {
	case op.Window > 0:
		p.ring = c.addRing(p, op)
	case op.Index != nil:
		p.index = c.addBlockKeys(op)
		p.offset = c.placePlane(op.Plane, &c.pageBytes, size+roundUp(p.index.size(), cacheLine))
		p.index.offset = p.offset + size
	default:
		p.offset = c.placePlane(op.Plane, &c.pageBytes, size)
	}
	return p
}

// headBytes is the size of one head's part of a page.
func (p *kvPlane) headBytes() int { return tile / p.length * p.size }

// leaf returns the one in the pages that holds a position.
func (p *kvPlane) leaf(r *run, head, position int) []byte {
	return p.Page(r.Pages[position/tile])[p.offset+(head*tile+position%tile)/p.length*p.size:][:p.size]
}

// writeRow stores a head of one of the pass's rows.
func (p *kvPlane) writeRow(w *worker, leaf []byte, at, head, row int) {
	p.write(p.kernels, w, leaf, at, p.k.row(row)[head*p.headDim:][:p.headDim], p.v.row(row)[head*p.headDim:][:p.headDim])
}

// storeStage writes the pass's keys and values to where attention reads them. It has a task for each
// head of each run, and one for each run's block keys.
type storeStage struct{ *kvPlane }

func (c *compiler) addStoreStage(p *kvPlane) {
	c.stages = append(c.stages, storeStage{p})
	c.use(p.k, p.v)
	if p.ring != nil {
		c.keepFresh(p.ring)
	}
	if p.index != nil {
		c.use(p.index.raw)
		p.index.log = c.addLog(p.index, p.index.dim)
	}
}

func (s storeStage) prepare() int {
	if s.index != nil {
		return len(s.runs) * (s.heads + 1)
	}
	return len(s.runs) * s.heads
}

func (s storeStage) task(w *worker, i int) {
	r, head := &s.runs[i%len(s.runs)], i/len(s.runs)
	if head == s.heads {
		s.index.store(w, r)
		return
	}
	for t := range r.Tokens {
		if row := r.firstRow + t; s.ring != nil {
			s.writeRow(w, s.ring.freshLeaf(head, row), row%tile, head, row)
		} else {
			s.writeRow(w, s.leaf(r, head, r.Start+t), (r.Start+t)%s.length, head, row)
		}
	}
}
