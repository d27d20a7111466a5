package cpu

import (
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
)

// pass is the batch that is running, row by row.
type pass struct {
	runs      []run
	tokens    []int32
	positions []int
	runOf     []int
	picks     []int // the rows that want logits
	copying   copyJob
	keepable  []drafted // of each run, from the end of the pass until Keep
}

type run struct {
	*backend.Run
	firstRow   int
	firm       int // rows that advance the slot
	firstDraft int // in the logs
}

// rowCount is the number of rows that v has in this pass.
func (p *pass) rowCount(v *value) int {
	if v.picked {
		return len(p.picks)
	}
	return len(p.tokens)
}

// begin checks a whole batch before anything is changed.
func (p *program) begin(batch *backend.Batch) error {
	p.runs, p.tokens, p.positions, p.picks = p.runs[:0], p.tokens[:0], p.positions[:0], p.picks[:0]
	p.runOf, p.keepable = p.runOf[:0], p.keepable[:0]
	if batch.Draft && p.draft.logits == nil {
		return errors.New("the plan has no draft")
	}
	drafts := 0
	for i := range batch.Runs {
		r := &batch.Runs[i]
		firm := len(r.Tokens) - r.Drafts
		if batch.Draft {
			firm = 0
		}
		if err := p.check(r, batch.Draft, firm); err != nil {
			return fmt.Errorf("run %d of the batch: %w", i, err)
		}
		p.runs = append(p.runs, run{r, len(p.tokens), firm, drafts})
		drafts += r.Drafts
		for t := range r.Tokens {
			if t >= len(r.Tokens)-r.Logits {
				p.picks = append(p.picks, len(p.tokens)+t)
			}
			p.positions, p.runOf = append(p.positions, r.Start+t), append(p.runOf, i)
		}
		p.tokens = append(p.tokens, r.Tokens...)
	}
	if len(p.tokens) > p.limits.Rows || len(p.picks) > p.limits.Logits {
		return fmt.Errorf("a batch of %d rows, %d with logits, exceeds the limits of %d and %d",
			len(p.tokens), len(p.picks), p.limits.Rows, p.limits.Logits)
	}
	if drafts > p.limits.Drafts {
		return fmt.Errorf("a batch of %d draft rows exceeds the limit of %d", drafts, p.limits.Drafts)
	}
	for _, c := range batch.PageCopies {
		if !p.isPage(c.From) || !p.isPage(c.To) {
			return fmt.Errorf("cannot copy page %d to %d: there are %d", c.From, c.To, p.limits.Pages)
		}
	}
	for _, c := range batch.SlotCopies {
		if !p.isSlot(c.From) || !p.isSlot(c.To) {
			return fmt.Errorf("cannot copy slot %d to %d: there are %d", c.From, c.To, p.limits.Slots)
		}
	}
	return nil
}

func (p *program) isPage(n int) bool { return p.pageBytes == 0 || n >= 0 && n < p.limits.Pages }
func (p *program) isSlot(n int) bool { return p.slotBytes == 0 || n >= 0 && n < p.limits.Slots }

func (p *program) check(r *backend.Run, drafting bool, firm int) error {
	end := r.Start + len(r.Tokens)
	pages := ceilDiv(end, backend.PageTokens)
	switch {
	case len(r.Tokens) == 0:
		return errors.New("no tokens")
	case r.Start < 0 || end > p.limits.Context:
		return fmt.Errorf("positions %d to %d lie outside the context of %d", r.Start, end-1, p.limits.Context)
	case r.Logits < 0 || r.Logits > len(r.Tokens):
		return fmt.Errorf("%d rows of logits from %d tokens", r.Logits, len(r.Tokens))
	case r.Drafts < 0 || r.Drafts >= len(r.Tokens):
		return fmt.Errorf("%d draft rows among %d tokens", r.Drafts, len(r.Tokens))
	case drafting && (r.Start == 0 || r.Drafts > 0):
		return errors.New("a drafter's run cannot start its sequence or have draft rows")
	case r.Hidden != nil && len(r.Hidden) != p.recallWidth:
		return fmt.Errorf("a hidden row of %d values, where the plan takes %d", len(r.Hidden), p.recallWidth)
	case !p.isSlot(r.Slot):
		return fmt.Errorf("no slot %d", r.Slot)
	case len(r.Pages) < pages:
		return fmt.Errorf("%d pages for %d positions", len(r.Pages), end)
	}
	for _, page := range r.Pages[:pages] {
		if !p.isPage(page) {
			return fmt.Errorf("no page %d", page)
		}
	}
	for _, token := range r.Tokens {
		if token < 0 || int(token) >= p.vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, p.vocab)
		}
	}
	after := 1
	for _, s := range r.Snapshots {
		if s.After < after || s.After > firm || !p.isSlot(s.Slot) {
			return fmt.Errorf("cannot take a snapshot after %d tokens into slot %d", s.After, s.Slot)
		}
		after = s.After
	}
	return nil
}

type copyJob struct{ dst, src []byte }

const copyPiece = 1 << 20

func (c *copyJob) task(_ *worker, i int) {
	copy(c.dst[i*copyPiece:min((i+1)*copyPiece, len(c.dst))], c.src[i*copyPiece:])
}

func (p *program) copyState(batch *backend.Batch) error {
	apply := func(copies []backend.Copy, unit func(int) []byte) error {
		for _, c := range copies {
			p.copying = copyJob{unit(c.To), unit(c.From)}
			if err := p.pool.run(&p.copying, ceilDiv(len(p.copying.dst), copyPiece)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := apply(batch.PageCopies, p.Page); err != nil {
		return err
	}
	return apply(batch.SlotCopies, p.Slot)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }

// part returns the bounds of the ith of some equal parts of n.
func part(n, parts, i int) (from, to int) { return i * n / parts, (i + 1) * n / parts }
