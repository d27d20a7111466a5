package cpu

import (
	"container/list"
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
)

// expert is the packed form of a backend.Expert.
type expert struct {
	gate, up, down *packedMatrix
	neighbours     [2]*expert    // those that may lie beside it in its file
	frame          *list.Element // while it is in the cache
	stale          bool          // its frame has yet to be filled
}

func (e *expert) matrices() [3]*packedMatrix { return [3]*packedMatrix{e.gate, e.up, e.down} }
func (e *expert) size() int                  { return e.gate.size + e.up.size + e.down.size }

// expertCache holds the experts that passes have used lately, when Limits.Experts leaves no room for all.
// Packing depends only on the file, so what it holds changes no bit.
type expertCache struct {
	frames, frameBytes int       // no frames if every expert is packed at load
	recent             list.List // of *frame, the last used first
	pass, wave         int       // the current ones
}

// frame is the room for one expert.
type frame struct {
	bytes      []byte
	expert     *expert
	pass, wave int // of its last use
}

func (c *compiler) addExperts(op backend.Experts) error {
	var before *expert
	for _, source := range op.Experts {
		if source == (backend.Expert{}) || c.experts[source] != nil {
			continue
		}
		var packed [3]*packedMatrix
		for i, m := range source.Matrices() {
			var err error
			if packed[i], err = c.newPackedMatrix(m); err != nil {
				return err
			}
		}
		e := &expert{gate: packed[0], up: packed[1], down: packed[2], neighbours: [2]*expert{before}}
		if before != nil {
			before.neighbours[1] = e
		}
		c.experts[source], c.allExperts, before = e, append(c.allExperts, e), e
		c.expertBytes += e.size()
		c.cache.frameBytes = max(c.cache.frameBytes, e.size())
	}
	return nil
}

// placeExperts puts the experts, or their cache, after the other weights.
func (c *compiler) placeExperts() {
	if bound := c.limits.Experts; bound > 0 && bound < int64(c.expertBytes) {
		c.cache.frames = max(1, int(bound)/c.cache.frameBytes)
		c.expertBytes = c.cache.frames * c.cache.frameBytes
		return
	}
	for _, e := range c.allExperts {
		c.packed = append(c.packed, e.gate, e.up, e.down)
	}
}

func (c *expertCache) allocate(memory []byte) {
	for i := range c.frames {
		c.recent.PushFront(&frame{bytes: memory[i*c.frameBytes:][:c.frameBytes], pass: math.MinInt})
	}
}

// begin counts a pass of an entry. Row-wise entries are the layers of a pass that runs elsewhere, which
// ends when one of them comes round again.
func (c *expertCache) begin(e *entry, main bool) {
	if main || e.aside && e.cachePass == c.pass {
		c.pass++
	}
	e.cachePass = c.pass
}

func (c *expertCache) touch(place *list.Element) {
	b := place.Value.(*frame)
	b.pass, b.wave = c.pass, c.wave
	c.recent.MoveToFront(place)
}

// victim returns the frame that has waited longest. If even that was used in the last pass, passes need
// more experts than fit, and would each evict what they are about to use: it then returns the latest
// that the wave does not need, or nil.
func (c *expertCache) victim() *list.Element {
	if oldest := c.recent.Back(); oldest.Value.(*frame).pass < c.pass-1 {
		return oldest
	}
	place := c.recent.Front()
	for place != nil && place.Value.(*frame).wave == c.wave {
		place = place.Next()
	}
	return place
}

func (b *frame) vacate() {
	if b.expert != nil {
		b.expert.frame, b.expert = nil, nil
	}
}

// admit gives e a frame, for its matrices to be packed into, if one can be had.
func (c *expertCache) admit(e *expert) bool {
	place := c.victim()
	if place == nil {
		return false
	}
	c.touch(place)
	b := place.Value.(*frame)
	b.vacate()
	b.expert, e.frame, e.stale = e, place, true
	rest := b.bytes
	for _, m := range e.matrices() {
		m.Data, rest = rest[:m.size], rest[m.size:]
		if m.source.Release != nil {
			mem.Expect(m.source.Data)
		}
	}
	return true
}

// loadExperts reorders groups and returns how many of the first have their weights in memory: at least one.
func (p *program) loadExperts(groups []expertGroup) (ready int, err error) {
	c := &p.cache
	if c.frames == 0 {
		return len(groups), nil
	}
	c.wave++
	for i, g := range groups { // hits come first, so that no miss evicts one
		if g.frame != nil {
			c.touch(g.frame)
			groups[i], groups[ready] = groups[ready], g
			ready++
		}
	}
	hits := ready
	for ready < len(groups) && (groups[ready].frame != nil || c.admit(groups[ready].expert)) {
		ready++
	}
	err = p.packExperts(groups[hits:ready])
	if err != nil {
		for _, g := range groups[hits:ready] {
			if g.frame != nil {
				g.frame.Value.(*frame).vacate()
			}
		}
	}
	return ready, err
}

func (p *program) packExperts(groups []expertGroup) error {
	for _, g := range groups {
		if !g.stale { // an earlier group had the same expert
			continue
		}
		g.stale = false
		for i, m := range g.matrices() {
			if err := p.packer.add(m); err != nil {
				return err
			}
			for _, other := range g.neighbours {
				if other != nil {
					p.packer.release(other.matrices()[i].source)
				}
			}
		}
	}
	return p.packer.flush()
}
