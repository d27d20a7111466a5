package backend

import "slices"

// PageTokens is the number of positions in one page of the per-token planes.
const PageTokens = 64

// Batch is one pass. Prefill and decoding differ only in the length of a run.
type Batch struct {
	// PageCopies and SlotCopies are made, in order, before any row is computed.
	PageCopies, SlotCopies []Copy
	Runs                   []Run
	// Entry names the entry to run instead of the main plan. Its runs have no Drafts or Snapshots and,
	// if it reads a slot, start past position 0.
	Entry string
	// Inputs has the rows of each of the plan's inputs, end to end: one for each token of each run in turn
	// or, for a row-wise plan without runs, any number. They must not be rows of the program's Outputs.
	Inputs [][]float32
}

// Copy overwrites one page or slot with another.
type Copy struct{ From, To int }

// Run is consecutive tokens of one sequence. No run may write a page or slot that another one uses.
type Run struct {
	Tokens []int32
	Start  int // the position of Tokens[0]
	// Pages[i] holds the keys and values of the positions from i·PageTokens on, through the run's last
	// token. What a page holds past the run's end is never read.
	Pages []int
	// Slot holds the whole planes after Start tokens, and is advanced in place. It is cleared first
	// when Start is 0, and ignored by a plan that has no whole plane.
	Slot      int
	Snapshots []Snapshot // in rising order
	Logits    int        // how many of the run's last rows want logits
	// Drafts is how many of the run's last rows are guesses; at least one row is not. They are computed
	// and write keys and values like any other, but Slot advances only through the rows before them,
	// until Program.Keep. To verify them, ask for Drafts+1 rows of logits.
	Drafts int
	// Hidden is the input of a Recall. It must not be a row of Outputs.
	Hidden []float32

	// Ready is nil, or has an element for each token. One that is not empty takes the place of the row that the
	// main plan's first op looks up for that token. Ops that look the token up later still see its number.
	Ready [][]float32
	// Grids are the sequence's images, rising: at least all that start before the run ends. They give the Coordinates.
	Grids []Grid
	// Length is 0, or in an entry the length of a sequence whose keys and values have all been stored.
	// Mask.Ahead then sees to its end, and Pages reach that far.
	Length int
}

// End returns the position after the last that the run may see.
func (r *Run) End() int { return max(r.Start+len(r.Tokens), r.Length) }

// Snapshot asks for a copy of the whole planes from inside a run.
type Snapshot struct {
	After int // tokens of the run that the copy includes, from 1 to len(Tokens)-Drafts
	Slot  int
}

// Outputs receives the results of a pass. The rows belong to the program. They hold until its next pass,
// not counting those of row-wise entries; the rows of one of these hold until the next pass of any kind.
type Outputs struct {
	Logits  [][]float32   // the wanted rows of each run in turn
	Results [][][]float32 // the rows of each of the plan's Results
}

// Reset empties the outputs and gives them so many results, without allocating once they have had as many.
func (o *Outputs) Reset(results int) {
	o.Logits, o.Results = o.Logits[:0], slices.Grow(o.Results[:0], results)[:results]
	for i := range o.Results {
		o.Results[i] = o.Results[i][:0]
	}
}
