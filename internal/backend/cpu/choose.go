package cpu

import (
	"math"

	"github.com/idem-llm/idem/internal/backend/cpu/kernel"
	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/mem"
)

const (
	// scanBlocks is how many blocks one task scores when a row is spread over threads.
	scanBlocks = 8 * layout.DensePanel
	// spreadRows is how many rows of a full context can be.
	spreadRows = 16
)

// chooseStage lists the blocks that each row of sparse attention sees. It has a task for each few
// tokens, or, for a short run, for each range of its blocks. A rankStage then follows.
type chooseStage struct {
	*program
	index        *blockKeys
	q            *value
	heads        int
	taskTokens   int
	stride       int     // of a row of scores
	chosen       *buffer // for each row, the complete blocks that it sees, rising, and then the open one
	spread       *buffer // rows of scores
	tasks, ranks []chooseTask
}

type chooseTask struct {
	run, from, to int // tokens of the run
	block         int // the first that a spread task scores
	spread        int // the row of its first token's scores, or -1 if they lie in the worker's scratch
}

func (c *compiler) choose(index *blockKeys) *chooseStage {
	q := c.values[index.Q]
	s := &chooseStage{
		program: c.program, index: index, q: q, heads: q.width / index.dim, stride: paddedStride(c.limits.Context / index.Block),
	}
	s.taskTokens = max(1, blockQueries/s.heads)
	c.needScratch(func(scratch *carver) { s.carve(scratch) })
	for _, next := range []stage{s, rankStage{s}} {
		c.stages = append(c.stages, next)
		c.use(q)
		c.useBuffer(&s.spread, 4*spreadRows*s.stride)
		c.useChoices(s)
	}
	return s
}

func (c *compiler) useChoices(s *chooseStage) { c.useBuffer(&s.chosen, 4*c.limits.Rows*s.listSize()) }

func (s *chooseStage) listSize() int { return min(s.index.Top, s.limits.Context/s.index.Block) + 1 }

func (s *chooseStage) blocks(row int) []int32 {
	return mem.As[int32](s.chosen.bytes)[row*s.listSize():][:s.listSize()]
}

// complete is the number of blocks that end at a position or before it.
func (s *chooseStage) complete(position int) int { return (position + 1) / s.index.Block }

// seen is the number of positions that a row sees.
func (s *chooseStage) seen(position int) int {
	return min(s.complete(position), s.index.Top)*s.index.Block + (position+1)%s.index.Block
}

// scored is the number of blocks that a task's tokens have to choose from, or 0 if they take all.
func (s *chooseStage) scored(t *chooseTask) int {
	if blocks := s.complete(s.runs[t.run].Start + t.to - 1); blocks > s.index.Top {
		return blocks
	}
	return 0
}

type chooseScratch struct {
	queries, products, scores kernel.Rows
	panel                     []byte
}

func (s *chooseStage) carve(scratch *carver) chooseScratch {
	n := s.taskTokens * s.heads
	return chooseScratch{
		scratch.rows(n, paddedStride(s.index.dim)), scratch.rows(n, layout.DensePanel), scratch.rows(s.taskTokens, s.stride),
		scratch.bytes(2 * s.index.dim * layout.DensePanel),
	}
}

func (s *chooseStage) prepare() int {
	s.tasks, s.ranks = s.tasks[:0], s.ranks[:0]
	used := 0
	for i, r := range s.runs {
		for from := 0; from < len(r.Tokens); from += s.taskTokens {
			t := chooseTask{run: i, from: from, to: min(from+s.taskTokens, len(r.Tokens)), spread: -1}
			if s.Threads == 1 || s.scored(&t) <= scanBlocks || used+len(r.Tokens)-from > spreadRows {
				s.tasks = append(s.tasks, t)
				continue
			}
			for t.spread = used; t.block < s.scored(&t); t.block += scanBlocks {
				s.tasks = append(s.tasks, t)
			}
			for token := t.from; token < t.to; token++ {
				s.ranks = append(s.ranks, chooseTask{run: i, from: token, spread: used})
				used++
			}
		}
	}
	return len(s.tasks)
}

func (s *chooseStage) spreadScores(t *chooseTask) kernel.Rows {
	return kernel.Rows{Data: mem.As[float32](s.spread.bytes), Stride: s.stride}.From(t.spread, 0)
}

func (s *chooseStage) task(w *worker, i int) {
	t, scratch := &s.tasks[i], s.carve(&carver{memory: w.scratch})
	if t.spread >= 0 {
		s.score(s.spreadScores(t), t, min(t.block+scanBlocks, s.scored(t)), &scratch)
		return
	}
	s.score(scratch.scores, t, s.scored(t), &scratch)
	for token := t.from; token < t.to; token++ {
		s.rank(t.run, token, scratch.scores.From(token-t.from, 0).Data)
	}
}

// score covers the blocks from a task's first up to end. Scores of incomplete blocks are left behind.
func (s *chooseStage) score(scores kernel.Rows, t *chooseTask, end int, scratch *chooseScratch) {
	r, x := &s.runs[t.run], s.index
	queries := (t.to - t.from) * s.heads
	for n := range queries {
		copy(scratch.queries.Row(n, x.dim), s.q.row(r.firstRow + t.from + n/s.heads)[n%s.heads*x.dim:])
	}
	var storage [pageTokens][]byte
	keysFrom := func(block int) [][]byte {
		keys := storage[:0]
		for b := block; b < min(block+layout.DensePanel, end); b += x.inPage() {
			keys = append(keys, x.keys(r.Pages[b/x.inPage()]))
		}
		return keys
	}
	for block := t.block; block < end; block += layout.DensePanel {
		for _, keys := range keysFrom(block + layout.DensePanel) {
			s.kernels.Fetch(keys)
		}
		interleave(scratch.panel, 2*layout.DensePanel, keysFrom(block), 0, 2*x.inPage(), x.dim)
		clear(scratch.products.Data[:queries*layout.DensePanel])
		s.kernels.AddProductF16(scratch.products, scratch.queries, queries, scratch.panel, scratch.panel)
		for token := range t.to - t.from {
			sums := scores.From(token, block).Data[:layout.DensePanel]
			clear(sums)
			for head := range s.heads {
				s.kernels.AddPositive(sums, scratch.products.From(token*s.heads+head, 0).Data)
			}
		}
	}
}

// rank writes a token's list. It reads no scores if the token sees every block.
func (s *chooseStage) rank(run, token int, scores []float32) {
	r := &s.runs[run]
	list, complete := s.blocks(r.firstRow+token), s.complete(r.Start+token)
	if top := s.index.Top; complete > top {
		listHighest(list[:top], scores[:complete])
		list[top] = int32(complete)
		return
	}
	for i := range complete + 1 {
		list[i] = int32(i)
	}
}

// listHighest fills list with the places of the highest scores, rising; the earlier wins a tie. No
// score is negative or NaN, so they are ordered like their bits, and the least that counts is found
// digit by digit.
func listHighest(list []int32, scores []float32) {
	const digitBits = 11
	least, wanted := uint32(0), len(list)
	for shift := 2 * digitBits; shift >= 0; shift -= digitBits {
		var counts [1 << digitBits]int32
		for _, score := range scores {
			if digit := (math.Float32bits(score) ^ least) >> shift; digit < 1<<digitBits {
				counts[digit]++
			}
		}
		digit := len(counts) - 1
		for ; int(counts[digit]) < wanted; digit-- {
			wanted -= int(counts[digit])
		}
		least |= uint32(digit) << shift
	}
	list = list[:0]
	for i, score := range scores {
		if bits := math.Float32bits(score); bits > least {
			list = append(list, int32(i))
		} else if bits == least && wanted > 0 {
			list = append(list, int32(i))
			wanted--
		}
	}
}

// rankStage lists the blocks of the rows whose scores were spread over threads.
type rankStage struct{ *chooseStage }

func (s rankStage) prepare() int { return len(s.ranks) }

func (s rankStage) task(_ *worker, i int) {
	t := &s.ranks[i]
	s.rank(t.run, t.from, s.spreadScores(t).Data)
}
