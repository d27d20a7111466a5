package draft

import (
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
)

// Want asks a neural drafter for the tokens that follow one sequence.
type Want struct {
	// Tokens is the whole sequence, at least two long. The target has run all but the last, and its
	// Pages and Slot hold that state, with no copy still to be made.
	Tokens []int32
	Grids  []backend.Grid // of its images
	// Pages must reach as far as those of the run that will verify the draft: len(Tokens)+Depth positions.
	// The drafter writes from position len(Tokens)-1 on.
	Pages []int
	Slot  int
	Depth int // the most tokens to draft, from 1 to MaxDepth
	// Choose draws the token at each position of the sequence in turn, from len(Tokens) on. Drawing as
	// the target will, with the same noise, makes the two agree as often as they can. Tokens that the
	// drafter rules out have a very low, finite logit. If ok is false, the draft ends before this token.
	Choose func(position int, logits []float32) (token int32, ok bool)

	Draft []int32 // the result; its capacity is reused

	hidden []float32 // what an MTP head gave beside the last token of Draft
}

// Shape says how a neural drafter's passes become tokens.
type Shape struct {
	MaxDepth  int    // the most tokens in one draft
	Recurrent bool   // it has whole planes
	Block     *Block // or nil, if it guesses one token a pass
}

// Neural runs a plan's drafter. It keeps nothing between calls, since the target's own passes put the
// drafter's context in the sequences' pages and slots.
type Neural struct {
	program backend.Program
	shape   Shape
	batch   backend.Batch
	outputs backend.Outputs
	members []*Want // of each run
	tokens  []int32 // of all runs
	hidden  []float32
	selector
}

// NewNeural takes the program that was compiled from the drafter's Plan.
func NewNeural(program backend.Program, shape Shape) *Neural {
	return &Neural{
		program: program, shape: shape, batch: backend.Batch{Entry: backend.DraftEntry},
		tokens: make([]int32, 0, program.Limits().Rows), selector: newSelector(shape.Block),
	}
}

// MaxDepth is the most tokens in one draft. For DFlash it fills the block that was trained.
func (n *Neural) MaxDepth() int { return n.shape.MaxDepth }

// Propose fills in each want's Draft. It runs passes of the program, so it comes after the last pass's
// Keep and the last use of its logits. If the drafts can be verified in one pass, they can be made together.
func (n *Neural) Propose(wants []Want) error {
	for i := range wants {
		w := &wants[i]
		w.Draft, w.hidden = w.Draft[:0], nil
		if len(w.Tokens) < 2 || w.Depth < 1 || w.Depth > n.MaxDepth() {
			return fmt.Errorf("cannot draft %d tokens after %d: the drafter makes 1 to %d, after at least 2", w.Depth, len(w.Tokens), n.MaxDepth())
		}
	}
	if n.shape.Block != nil {
		return n.proposeBlocks(wants)
	}
	return n.proposeChains(wants)
}

func (n *Neural) beginBatch() {
	n.batch.Runs, n.members, n.tokens = n.batch.Runs[:0], n.members[:0], n.tokens[:0]
}

// addRun makes a run of the tokens from index first on, which starts some positions past w's last token.
func (n *Neural) addRun(w *Want, first, ahead, logits int) *backend.Run {
	n.members = append(n.members, w)
	n.batch.Runs = append(n.batch.Runs, backend.Run{
		Tokens: n.tokens[first:], Start: len(w.Tokens) - 1 + ahead, Pages: w.Pages, Slot: w.Slot, Logits: logits, Grids: w.Grids,
	})
	return &n.batch.Runs[len(n.batch.Runs)-1]
}

// newest is the last token, drafted or not.
func (w *Want) newest() int32 {
	if len(w.Draft) > 0 {
		return w.Draft[len(w.Draft)-1]
	}
	return w.Tokens[len(w.Tokens)-1]
}

// extend reports whether a token was added to the draft.
func (w *Want) extend(logits []float32) bool {
	token, ok := w.Choose(len(w.Tokens)+len(w.Draft), logits)
	if ok {
		w.Draft = append(w.Draft, token)
	}
	return ok
}
