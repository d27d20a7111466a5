package draft

import (
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/fmath"
	"github.com/idem-llm/idem/internal/base/quant"
)

// ruledOut is the logit of a token that is no candidate.
const ruledOut = -1e30

// Block is what turns the rows of a DFlash pass into tokens.
type Block struct {
	MaskToken  int32
	Multiplier float32 // of the logits
	SoftCap    float32 // or 0
	// DFlash2's selector weighs the likeliest Candidates of a row against the token before it.
	Candidates             int
	Predecessor, Successor *backend.Matrix // a row for each token
}

// proposeBlocks runs each want's last token followed by a mask for each token to guess, all in one pass.
func (n *Neural) proposeBlocks(wants []Want) error {
	n.beginBatch()
	for i := range wants {
		w, first := &wants[i], len(n.tokens)
		n.tokens = append(n.tokens, w.newest())
		for range w.Depth {
			n.tokens = append(n.tokens, n.block.MaskToken)
		}
		n.addRun(w, first, 0, w.Depth)
	}
	if err := n.program.Run(&n.batch, &n.outputs); err != nil {
		return err
	}
	first := 0
	for _, w := range n.members {
		for row := first; row < first+w.Depth; row++ {
			if !w.extend(n.scores(&n.outputs, row, w.newest())) {
				break
			}
		}
		first += w.Depth
	}
	return nil
}

// selector turns a row of a block into the logits that its token is drawn from.
type selector struct {
	block          *Block
	candidates     []int32   // the best first
	row            []float32 // ruledOut but for the candidates
	before, behind []float32 // rows of the codebooks
}

func newSelector(block *Block) selector {
	s := selector{block: block}
	if block != nil && block.Candidates > 0 {
		s.candidates, s.row = make([]int32, 0, block.Candidates), slices.Repeat([]float32{ruledOut}, block.Successor.Rows)
		s.before, s.behind = make([]float32, block.Predecessor.Cols), make([]float32, block.Successor.Cols)
	}
	return s
}

func (s *selector) scores(outputs *backend.Outputs, row int, previous int32) []float32 {
	b, logits := s.block, outputs.Logits[row]
	if b.Candidates == 0 {
		for i := 0; (b.Multiplier != 1 || b.SoftCap > 0) && i < len(logits); i++ {
			logits[i] = s.scale(logits[i])
		}
		return logits
	}
	for _, token := range s.candidates {
		s.row[token] = ruledOut
	}
	s.findCandidates(logits)
	quant.Decode(b.Predecessor.Stored, s.before, b.Predecessor.StoredRow(int(previous), nil))
	for i, gate := range outputs.Results[0][row] {
		s.before[i] *= gate
	}
	for _, token := range s.candidates {
		quant.Decode(b.Successor.Stored, s.behind, b.Successor.StoredRow(int(token), nil))
		var fit float32
		for i, x := range s.before {
			fit += float32(x * s.behind[i])
		}
		s.row[token] = s.scale(logits[token]) + fit
	}
	return s.row
}

// scale applies the multiplier and the soft cap, which keep the order of a row.
func (s *selector) scale(logit float32) float32 {
	logit = float32(logit * s.block.Multiplier)
	if limit := float64(s.block.SoftCap); limit > 0 {
		tanh := 1 - 2/(fmath.Exp(2*float64(logit)/limit)+1)
		return float32(limit * tanh)
	}
	return logit
}

// findCandidates keeps the largest logits' tokens. The lower token wins a tie.
func (s *selector) findCandidates(logits []float32) {
	best, least := s.candidates[:0], float32(ruledOut)
	for token, logit := range logits {
		if !(logit > least) {
			continue
		}
		if len(best) < cap(best) {
			best = best[:len(best)+1]
		}
		at := len(best) - 1
		for ; at > 0 && logits[best[at-1]] < logit; at-- {
			best[at] = best[at-1]
		}
		best[at] = int32(token)
		if len(best) == cap(best) {
			least = logits[best[len(best)-1]]
		}
	}
	s.candidates = best
}
