package cpu

import (
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/kernel/layout"
	"github.com/idem-llm/idem/internal/mem"
)

// A page of keys is exactly one panel of a dense product, with positions for channels.
const _, _ = uint(backend.PageTokens - layout.DensePanel), uint(layout.DensePanel - backend.PageTokens)

const (
	panelRowBytes = 2 * layout.DensePanel
	stripBytes    = backend.PageTokens * panelRowBytes
)

// kvPlane is one attention op's part of every page. For each head it holds the keys as
// [feature][position] and then the values as strips of [position][layout.DensePanel features],
// all float16, so that both products of attention are dense panels.
type kvPlane struct {
	*program
	offset, heads, headDim, strips int
}

func (c *compiler) store(op backend.Store) kvPlane {
	plane := kvPlane{c.program, 0, op.KVHeads, op.HeadDim, ceilDiv(op.HeadDim, layout.DensePanel)}
	plane.offset = c.placePlane(op.Plane, &c.pageBytes, op.KVHeads*plane.headBytes())
	s := &storeStage{plane, c.values[op.K], c.values[op.V]}
	c.stages = append(c.stages, s)
	c.use(s.k, s.v)
	c.encodedBytes = max(c.encodedBytes, 2*op.HeadDim)
	return plane
}

func (p *kvPlane) headBytes() int { return p.headDim*panelRowBytes + p.strips*stripBytes }

func (p *kvPlane) keys(page, head int) []byte {
	return p.Page(page)[p.offset+head*p.headBytes():][:p.headDim*panelRowBytes]
}

func (p *kvPlane) values(page, head, strip int) []byte {
	return p.Page(page)[p.offset+head*p.headBytes()+p.headDim*panelRowBytes+strip*stripBytes:][:stripBytes]
}

// storeStage writes the pass's keys and values, a task for each head of each run.
type storeStage struct {
	kvPlane
	k, v *value
}

func (s *storeStage) prepare() int { return len(s.runs) * s.heads }

func (s *storeStage) task(w *worker, i int) {
	r, head := s.runs[i/s.heads], i%s.heads
	key := mem.As[uint16](w.encoded)[:s.headDim]
	for t := range r.Tokens {
		page, at := r.Pages[(r.Start+t)/backend.PageTokens], (r.Start+t)%backend.PageTokens
		s.kernels.ToF16(key, s.k.row(r.firstRow + t)[head*s.headDim:][:s.headDim])
		keys := mem.As[uint16](s.keys(page, head))
		for feature, h := range key {
			keys[feature*backend.PageTokens+at] = h
		}
		value := s.v.row(r.firstRow + t)[head*s.headDim:][:s.headDim]
		for strip := range s.strips {
			features := value[strip*layout.DensePanel : min((strip+1)*layout.DensePanel, s.headDim)]
			s.kernels.ToF16(mem.As[uint16](s.values(page, head, strip))[at*layout.DensePanel:], features)
		}
	}
}
