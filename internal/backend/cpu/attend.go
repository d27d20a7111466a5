package cpu

import (
	"math"

	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/kernel/layout"
)

type attentionScratch struct {
	queries, scores, total, segment kernel.Rows
	aside                           kernel.Rows // the scores of a span that is out of step with the tiles
	gathered                        []byte      // a panel of sparse attention
}

func (s *attentionStage) carve(scratch *carver) attentionScratch {
	n := s.blockTokens * s.group
	return attentionScratch{
		scratch.rows(n, s.resultStride), scratch.rows(n, paddedStride(segmentTokens)),
		scratch.rows(n, s.resultStride), scratch.rows(n, s.resultStride),
		scratch.rows(n, tile), scratch.bytes(max(s.headDim, tile)*s.rowBytes),
	}
}

// span is consecutive positions that one product can take.
type span struct {
	leaf     []byte // nil if they have to be gathered
	from, to int
	lane     int // of the first, in the leaf
}

// spanAt returns the longest one from a position on that ends in time.
func (s *attentionStage) spanAt(t *attentionTask, from, end int) span {
	r, p := &s.runs[t.run], span{from: from, lane: from % tile}
	switch {
	case s.choices != nil:
	case s.ring == nil:
		p.leaf = s.leaf(r, t.head, from)
	case from < r.Start:
		p.leaf, end = s.ring.leaf(r.Slot, t.head, from), min(end, r.Start)
	default:
		row := r.firstRow + from - r.Start
		p.leaf, p.lane = s.ring.freshLeaf(t.head, row), row%tile
	}
	p.to = min(from+tile-p.lane, end)
	return p
}

// chosenLeaves appends the leaves of a span of sparse attention.
func (s *attentionStage) chosenLeaves(leaves [][]byte, t *attentionTask, p span) [][]byte {
	r := &s.runs[t.run]
	for _, block := range s.choices.blocks(r.firstRow + t.to - 1)[p.from/s.length : ceilDiv(p.to, s.length)] {
		leaves = append(leaves, s.leaf(r, t.head, int(block)*s.length))
	}
	return leaves
}

// watchers returns the range of a task's tokens, counted from its first, that see some of a range of positions.
func (s *attentionStage) watchers(t *attentionTask, from, to int) (first, end int) {
	for first, end = t.from, t.to; first < end; {
		if _, last := s.sight(t, first); last <= from {
			first++
		} else if start, _ := s.sight(t, end-1); start >= to {
			end--
		} else {
			break
		}
	}
	return first - t.from, end - t.from
}

// attend writes the results of one segment, for the queries that see it.
func (s *attentionStage) attend(results kernel.Rows, t *attentionTask, segment int, scratch *attentionScratch) {
	base := segment * segmentTokens
	from, last := s.reach(t)
	from, to := max(from, base), min(last, base+segmentTokens)
	// The first span may begin inside a tile, and so may the first of a pass's own rows. One more is fetched.
	var storage [segmentTokens/tile + 3]span
	spans := storage[:0]
	for at := from; at < to; at = spans[len(spans)-1].to {
		spans = append(spans, s.spanAt(t, at, to))
	}
	count := len(spans)
	if to < last {
		spans = append(spans, s.spanAt(t, to, last))
	}

	first, end := s.watchers(t, from, to)
	for n := first * s.group; n < end*s.group; n++ {
		clear(scratch.scores.Row(n, roundUp(to-base, tile))[(from-base)&^(tile-1):])
		clear(results.Row(n, s.strips*layout.DensePanel))
	}
	for i := range count {
		s.scoreSpan(t, spans[:count], i, scratch)
	}
	for token := first; token < end; token++ { // scores of other positions are left behind, whatever they are
		start, stop := s.sight(t, t.from+token)
		start, stop = max(start, from)-base, min(stop, to)-base
		for n := token * s.group; n < (token+1)*s.group; n++ {
			scores := scratch.scores.Row(n, stop)[start&^(layout.Lanes-1):] // a position's lane is fixed
			for i := range start % layout.Lanes {
				scores[i] = float32(math.Inf(-1))
			}
			peak, weight := s.summary(results, n)
			*peak, *weight = s.kernels.Softmax(scores)
		}
	}
	for i := range count {
		s.weighSpan(results, t, spans[i:], i+1 < count, scratch)
	}
}

// scoreSpan writes the scores of one of a segment's spans.
func (s *attentionStage) scoreSpan(t *attentionTask, spans []span, i int, scratch *attentionScratch) {
	p := spans[i]
	var keys, next []byte
	switch {
	case p.leaf == nil:
		var storage [tile][]byte
		if i+1 < len(spans) {
			for _, leaf := range s.chosenLeaves(storage[:0], t, spans[i+1]) {
				s.kernels.Fetch(s.keys(leaf))
			}
		}
		s.gatherKeys(scratch.gathered, s.chosenLeaves(storage[:0], t, p))
		keys, next = scratch.gathered[:s.headDim*s.rowBytes], scratch.gathered
	case i+1 < len(spans):
		keys, next = s.keys(p.leaf), spans[i+1].leaf
	default:
		keys, next = s.keys(p.leaf), s.values(spans[0].leaf, 0)
	}
	first, end := s.watchers(t, p.from, p.to)
	rows, at := (end-first)*s.group, p.from%segmentTokens
	scores, queries := scratch.scores.From(first*s.group, 0), scratch.queries.From(first*s.group, 0)
	// A product writes a whole tile, so it can do so in place only if it has that tile to itself.
	if p.lane == p.from%tile && (p.lane == 0 || i == 0) {
		s.addScores(s.kernels, scores.From(0, at-p.lane), queries, rows, keys, next)
		return
	}
	clear(scratch.aside.Data[:rows*tile])
	s.addScores(s.kernels, scratch.aside, queries, rows, keys, next)
	for n := range rows {
		copy(scores.From(n, at).Data, scratch.aside.From(n, p.lane).Data[:p.to-p.from])
	}
}

// weighSpan adds the values of the first of some spans. The second is of the same segment if more is set.
func (s *attentionStage) weighSpan(results kernel.Rows, t *attentionTask, spans []span, more bool, scratch *attentionScratch) {
	p := spans[0]
	first, end := s.watchers(t, p.from, p.to)
	// All the watchers see the shared part; each takes what it sees before and after by itself.
	sharedFrom, _ := s.sight(t, t.from+end-1)
	_, sharedTo := s.sight(t, t.from+first)
	sharedFrom = max(sharedFrom, p.from)
	sharedTo = max(min(sharedTo, p.to), sharedFrom)
	var storage [tile][]byte
	var leaves [][]byte
	if p.leaf == nil {
		if more {
			for _, leaf := range s.chosenLeaves(storage[:0], t, spans[1]) {
				s.kernels.Fetch(leaf[s.keyBytes():])
			}
		}
		leaves = s.chosenLeaves(storage[:0], t, p)
	}
	for strip := range s.strips {
		var values, next []byte
		switch {
		case p.leaf == nil:
			s.gatherValues(scratch.gathered, leaves, strip)
			values, next = scratch.gathered, scratch.gathered
		case more:
			values, next = s.values(p.leaf, strip), s.values(spans[1].leaf, strip)
		default:
			values, next = s.values(p.leaf, strip), spans[len(spans)-1].leaf[strip*s.stripBytes():]
		}
		add := func(token, tokens, from, to int, next []byte) {
			if n := token * s.group; from < to {
				rows := values[(p.lane+from-p.from)*s.rowBytes:][:(to-from)*s.rowBytes]
				sums, weights := results.From(n, strip*layout.DensePanel), scratch.scores.From(n, from%segmentTokens)
				s.addValues(s.kernels, sums, weights, tokens*s.group, rows, next)
			}
		}
		for token := first; sharedFrom > p.from && token < end; token++ {
			from, to := s.sight(t, t.from+token)
			add(token, 1, max(from, p.from), min(to, sharedFrom), values)
		}
		add(first, end-first, sharedFrom, sharedTo, next)
		for token := first; sharedTo < p.to && token < end; token++ {
			_, to := s.sight(t, t.from+token)
			add(token, 1, sharedTo, min(to, p.to), values)
		}
	}
}
