package cpu

import (
	"math"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/kernel/layout"
	"github.com/idem-llm/idem/internal/mem"
)

const (
	// segmentTokens fixes the absolute positions at which a row is cut. Each segment has a softmax of
	// its own and they merge in order, on one thread or on many, so it is part of the numerics.
	segmentTokens = 512
	segmentPages  = segmentTokens / backend.PageTokens
	// blockQueries is about how many query heads share one reading of the keys and values.
	blockQueries = 48
	// splitTokens is how many rows of a full context can have their segments spread over threads.
	splitTokens     = 4
	maxPartialBytes = 32 << 20
	// hiddenScore weighs nothing beside any real score. It is finite, so that a segment that is hidden
	// whole still has a peak to merge by.
	hiddenScore = -1e30
)

// attentionStage has a task for each block of tokens and key head, or, for a run of one block, for
// each of its segments too. A mergeStage then follows.
type attentionStage struct {
	kvPlane
	q, out      *value
	mask        backend.Mask
	group       int // query heads for each key head
	blockTokens int
	// A result is a weighted sum of values, padded to whole strips, then its peak score and its weight.
	resultStride  int
	partials      *buffer
	tasks, merges []attentionTask
}

type attentionTask struct {
	run, head        int
	from, to         int // tokens of the run
	segment          int
	split            bool // covers only its segment
	partial, results int  // where segment 0's results would lie in partials, and how many a segment has
}

func (c *compiler) attention(op backend.Attention) {
	plane := c.store(backend.Store{K: op.K, V: op.V, KVHeads: op.KVHeads, HeadDim: op.HeadDim, Plane: op.Plane})
	group := op.Heads / op.KVHeads
	s := &attentionStage{
		kvPlane: plane, q: c.values[op.Q], out: c.values[op.Out], mask: op.Mask,
		group: group, blockTokens: max(1, blockQueries/group), resultStride: paddedStride(op.HeadDim),
	}
	c.needScratch(func(scratch *carver) { s.carve(scratch) })
	rowBytes := 4 * s.resultStride * op.Heads * ceilDiv(c.limits.Context, segmentTokens)
	for _, next := range []stage{s, mergeStage{s}} {
		c.stages = append(c.stages, next)
		c.use(s.q, s.out)
		c.keep(&s.partials, max(rowBytes, min(splitTokens*rowBytes, maxPartialBytes)))
	}
}

type attentionScratch struct{ queries, scores, total, segment kernel.Rows }

func (s *attentionStage) carve(scratch *carver) attentionScratch {
	n := s.blockTokens * s.group
	return attentionScratch{
		scratch.rows(n, s.resultStride), scratch.rows(n, paddedStride(segmentTokens)),
		scratch.rows(n, s.resultStride), scratch.rows(n, s.resultStride),
	}
}

// end is the position after the last that a token of a task's run can see.
func (s *attentionStage) end(t *attentionTask, token int) int {
	r := &s.runs[t.run]
	if s.mask.Ahead {
		return r.Start + len(r.Tokens)
	}
	return r.Start + token + 1
}

// window returns the positions outside which the mask hides everything from a token of a task's run.
func (s *attentionStage) window(t *attentionTask, token int) (from, to int) {
	if position := s.runs[t.run].Start + token; s.mask.Window > 0 {
		return max(s.mask.First, position-s.mask.Window+1), position + s.mask.Window
	}
	return s.mask.First, math.MaxInt
}

// segments returns the range of those that a task can see.
func (s *attentionStage) segments(t *attentionTask) (first, end int) {
	from, _ := s.window(t, t.from)
	end = ceilDiv(s.end(t, t.to-1), segmentTokens)
	return min(from/segmentTokens, end-1), end
}

func (s *attentionStage) prepare() int {
	s.tasks, s.merges = s.tasks[:0], s.merges[:0]
	used, room := 0, s.partials.size/(4*s.resultStride)
	for i, r := range s.runs {
		blocks := ceilDiv(len(r.Tokens), s.blockTokens)
		for n := range s.heads * blocks {
			t := attentionTask{run: i, head: n / blocks, from: n % blocks * s.blockTokens, partial: used}
			t.to = min(t.from+s.blockTokens, len(r.Tokens))
			t.results = (t.to - t.from) * s.group
			first, end := s.segments(&t)
			segments := end - first
			if t.split = blocks == 1 && segments > 1 && s.Threads > 1 && used+segments*t.results <= room; !t.split {
				s.tasks = append(s.tasks, t)
				continue
			}
			t.partial -= first * t.results
			s.merges = append(s.merges, t)
			used += segments * t.results
			for t.segment = first; t.segment < end; t.segment++ {
				s.tasks = append(s.tasks, t)
			}
		}
	}
	return len(s.tasks)
}

func (s *attentionStage) partial(t *attentionTask, segment int) kernel.Rows {
	return kernel.Rows{Data: mem.As[float32](s.partials.bytes), Stride: s.resultStride}.From(t.partial+segment*t.results, 0)
}

// headOf returns the part of v that belongs to a task's nth query.
func (s *attentionStage) headOf(v *value, t *attentionTask, n int) []float32 {
	return v.row(s.runs[t.run].firstRow + t.from + n/s.group)[(t.head*s.group+n%s.group)*s.headDim:][:s.headDim]
}

func (s *attentionStage) task(w *worker, i int) {
	t, scratch := &s.tasks[i], s.carve(&carver{memory: w.scratch})
	scale := float32(1 / math.Sqrt(float64(s.headDim)))
	for n := range t.results {
		s.kernels.Scale(scratch.queries.Row(n, s.headDim), s.headOf(s.q, t, n), scale)
	}
	if t.split {
		s.attend(s.partial(t, t.segment), t, t.segment, &scratch)
		return
	}
	first, end := s.segments(t)
	s.attend(scratch.total, t, first, &scratch)
	for segment := first + 1; segment < end; segment++ {
		s.attend(scratch.segment, t, segment, &scratch)
		s.merge(scratch.total, scratch.segment, t, segment)
	}
	s.finish(scratch.total, t)
}

// firstQuery is the first of a task's queries that can see a position.
func (s *attentionStage) firstQuery(t *attentionTask, position int) int {
	if s.mask.Ahead {
		return 0
	}
	return max(0, position-s.runs[t.run].Start-t.from) * s.group
}

// attend writes the results of one segment, for the queries that can see it.
func (s *attentionStage) attend(results kernel.Rows, t *attentionTask, segment int, scratch *attentionScratch) {
	const tile = backend.PageTokens
	r, base := s.runs[t.run], segment*segmentTokens
	pages := r.Pages[segment*segmentPages : ceilDiv(s.end(t, t.to-1), tile)] // this segment's, then the later ones
	count := min(len(pages), segmentPages)
	visible := func(query int) int { return min(s.end(t, t.from+query/s.group)-base, segmentTokens) }

	first := s.firstQuery(t, base)
	for n := first; n < t.results; n++ {
		clear(scratch.scores.Row(n, count*tile))
		clear(results.Row(n, s.strips*layout.DensePanel))
	}
	for i, page := range pages[:count] {
		next := s.values(pages[0], t.head, 0)
		if i+1 < count {
			next = s.keys(pages[i+1], t.head)
		}
		n := s.firstQuery(t, base+i*tile)
		s.kernels.AddProductF16(scratch.scores.From(n, i*tile), scratch.queries.From(n, 0), t.results-n, s.keys(page, t.head), next)
	}
	for n := first; n < t.results; n++ { // scores of later positions are left behind, whatever they are
		peak, weight := s.summary(results, n)
		scores := scratch.scores.Row(n, visible(n))
		if s.mask != (backend.Mask{}) {
			from, to := s.window(t, t.from+n/s.group)
			hide(scores, from-base, to-base)
		}
		*peak, *weight = s.kernels.Softmax(scores)
	}

	for i, page := range pages[:count] {
		n := s.firstQuery(t, base+i*tile)
		shared := min(visible(n)-i*tile, tile)
		for strip := range s.strips {
			values := s.values(page, t.head, strip)
			next := values
			if i+1 < count {
				next = s.values(pages[i+1], t.head, strip)
			} else if count < len(pages) {
				keys := s.keys(pages[count], t.head)
				next = keys[min(strip*stripBytes, len(keys)-1):]
			}
			sums, weights := results.From(0, strip*layout.DensePanel), scratch.scores.From(0, i*tile)
			s.kernels.AddProductF16(sums.From(n, 0), weights.From(n, 0), t.results-n, values[:shared*panelRowBytes], next)
			for later := n + s.group; shared < tile && !s.mask.Ahead && later < t.results; later += s.group {
				own := values[shared*panelRowBytes : min(visible(later)-i*tile, tile)*panelRowBytes]
				s.kernels.AddProductF16(sums.From(later, 0), weights.From(later, shared), s.group, own, own)
			}
		}
	}
}

// hide masks the scores outside a range. Their positions have been written, so their values are finite.
func hide(scores []float32, from, to int) {
	for i := range min(from, len(scores)) {
		scores[i] = hiddenScore
	}
	for i := max(to, 0); i < len(scores); i++ {
		scores[i] = hiddenScore
	}
}

func (s *attentionStage) summary(results kernel.Rows, n int) (peak, weight *float32) {
	summary := results.From(n, s.strips*layout.DensePanel).Data
	return &summary[0], &summary[1]
}

// merge adds a later segment's results to the total of those before it.
func (s *attentionStage) merge(total, results kernel.Rows, t *attentionTask, segment int) {
	for n := s.firstQuery(t, segment*segmentTokens); n < t.results; n++ {
		peak, weight := s.summary(total, n)
		newPeak, newWeight := s.summary(results, n)
		keep, take := float32(1), float32(1)
		if *newPeak > *peak {
			keep, *peak = kernel.Exp(*peak-*newPeak), *newPeak
		} else {
			take = kernel.Exp(*newPeak - *peak)
		}
		*weight = float32(*weight*keep) + float32(*newWeight*take)
		s.kernels.Blend(total.Row(n, s.headDim), results.Row(n, s.headDim), keep, take)
	}
}

func (s *attentionStage) finish(total kernel.Rows, t *attentionTask) {
	for n := range t.results {
		_, weight := s.summary(total, n)
		s.kernels.Scale(s.headOf(s.out, t, n), total.Row(n, s.headDim), 1 / *weight)
	}
}

// mergeStage joins the segments that were spread over threads.
type mergeStage struct{ *attentionStage }

func (s mergeStage) prepare() int { return len(s.merges) }

func (s mergeStage) task(_ *worker, i int) {
	t := &s.merges[i]
	first, end := s.segments(t)
	for segment := first + 1; segment < end; segment++ {
		s.merge(s.partial(t, first), s.partial(t, segment), t, segment)
	}
	s.finish(s.partial(t, first), t)
}
