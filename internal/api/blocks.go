package api

import (
	"strings"

	"github.com/idem-llm/idem"
)

// BlockKind says what a Block holds.
type BlockKind uint8

// The kinds of Block.
const (
	ReasoningBlock BlockKind = iota + 1
	TextBlock
	CallBlock
)

// Block is a run of reasoning or text, or one call, for the dialects whose replies are lists of those.
type Block struct {
	Kind      BlockKind
	Index     int           // among the reply's blocks
	Call      idem.ToolCall // without its arguments, which are the block's text
	CallIndex int           // among the reply's calls
	Complete  bool          // false while it grows, and if the reply was cut inside it

	text strings.Builder
}

// Text returns what the block holds so far.
func (b *Block) Text() string { return b.text.String() }

// BlockListener hears of each block's opening, growth and end. Blocks never overlap.
type BlockListener interface {
	Opened(*Block)
	Grew(b *Block, text string)
	Closed(*Block)
}

// Blocks groups a choice's deltas. Its zero value is ready to use.
type Blocks struct {
	All  []*Block
	open *Block
}

// Collect is Add for a reply that is not streamed, which is so grouped exactly as its stream would be.
func (s *Blocks) Collect(deltas []idem.Delta) { s.Add(deltas, nobody{}) }

// Whole ends a reply that was collected, and returns its blocks.
func (s *Blocks) Whole(finish idem.Finish) []*Block {
	s.End(finish, nobody{})
	return s.All
}

// Add takes the next deltas.
func (s *Blocks) Add(deltas []idem.Delta, to BlockListener) {
	for _, d := range deltas {
		switch d.Kind {
		case idem.ReasoningDelta:
			s.continueProse(ReasoningBlock, to)
		case idem.TextDelta:
			s.continueProse(TextBlock, to)
		case idem.CallStart:
			s.begin(&Block{Kind: CallBlock, Call: d.Call, CallIndex: d.Index}, to)
		case idem.CallEnd:
			s.close(true, to)
		case idem.CallDelta:
		}
		if d.Text != "" {
			s.open.text.WriteString(d.Text)
			to.Grew(s.open, d.Text)
		}
	}
}

// End closes the last block.
func (s *Blocks) End(finish idem.Finish, to BlockListener) {
	s.close(s.inProse() && finish != idem.FinishLength, to)
}

func (s *Blocks) inProse() bool { return s.open != nil && s.open.Kind != CallBlock }

func (s *Blocks) continueProse(kind BlockKind, to BlockListener) {
	if s.open == nil || s.open.Kind != kind {
		s.begin(&Block{Kind: kind}, to)
	}
}

func (s *Blocks) begin(b *Block, to BlockListener) {
	s.close(s.inProse(), to) // only its own end completes a call
	b.Index = len(s.All)
	s.All, s.open = append(s.All, b), b
	to.Opened(b)
}

func (s *Blocks) close(complete bool, to BlockListener) {
	if b := s.open; b != nil {
		b.Complete, s.open = complete, nil
		to.Closed(b)
	}
}

type nobody struct{}

func (nobody) Opened(*Block)       {}
func (nobody) Grew(*Block, string) {}
func (nobody) Closed(*Block)       {}
