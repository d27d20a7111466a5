package backend

// PageTokens is the number of positions in one page of the per-token planes.
const PageTokens = 64

// Batch is one pass. Prefill and decoding differ only in the length of a run.
type Batch struct {
	// PageCopies and SlotCopies are made, in order, before any row is computed.
	PageCopies, SlotCopies []Copy
	Runs                   []Run
	// Draft runs the plan's Draft instead. Its runs start past position 0, and have no Drafts or Snapshots.
	Draft bool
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
}

// Snapshot asks for a copy of the whole planes from inside a run.
type Snapshot struct {
	After int // tokens of the run that the copy includes, from 1 to len(Tokens)-Drafts
	Slot  int
}

// Outputs receives the results of a pass.
type Outputs struct {
	// Logits has the wanted rows of each run in turn. They belong to the program and hold until its
	// next pass.
	Logits [][]float32
	Hidden [][]float32 // the same rows of Draft.Hidden, if the pass has it
}
