// Package drafter joins a neural drafter to the model that it guesses for.
package drafter

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/checkpoint"
	"github.com/idem-llm/idem/internal/model/family"
	"github.com/idem-llm/idem/internal/model/nn"
)

// Kind names a sort of neural drafter.
type Kind string

// The kinds. The first is also the name that Open takes for it.
const (
	MTP        Kind = "mtp"
	DFlash     Kind = "dflash"
	DFlash2    Kind = "dflash2"
	SmallModel Kind = "model"
)

// maxChain bounds the depth of drafters that guess one token a pass. Few such chains hold for longer.
const maxChain = 15

// Drafter is a neural drafter joined to its target. Package draft runs it.
type Drafter struct {
	Kind Kind
	// Plan is measured and compiled in place of the target's. Its logits have the same bits, and its
	// pages and slots hold the drafter's state as well.
	Plan      *backend.Plan
	MaxDepth  int    // the most tokens in one draft
	Recurrent bool   // a SmallModel that has whole planes
	Block     *Block // DFlash and DFlash2 only

	Weights *checkpoint.Loader // the drafter's own
	shared  bool               // they lie in the target's files
}

// Block is what turns the rows of a DFlash pass into tokens.
type Block struct {
	MaskToken  int32
	Multiplier float32 // of the logits
	SoftCap    float32 // or 0
	// DFlash2's selector weighs the likeliest Candidates of a row against the token before it.
	Candidates             int
	Predecessor, Successor *backend.Matrix // a row for each token
}

// Open joins a drafter to a model: its own head for the name "mtp", or else the DFlash drafter, head
// or small model at that path. Float weights are quantised as the model's are. One that does not fit is refused.
func Open(target *family.Model, name string) (d *Drafter, err error) {
	if name == string(MTP) {
		err = target.Table.Read(func() error {
			d, err = joinMTP(target, target.Network)
			return err
		})
		return d, err
	}
	c, err := checkpoint.Open(name)
	if err != nil {
		return nil, err
	}
	err = c.Read(func() error {
		d, err = join(target, c)
		return err
	})
	if err != nil {
		_ = c.Close() // the first error is the one to tell
		return nil, err
	}
	return d, nil
}

// Close unmaps the drafter's own weights. A program compiled from Plan must be closed first.
func (d *Drafter) Close() error {
	if d.shared {
		return nil
	}
	return d.Weights.Close()
}

func join(target *family.Model, c *checkpoint.Checkpoint) (*Drafter, error) {
	if IsDFlash(c) {
		return joinDFlash(target, c)
	}
	n, err := family.Read(c)
	if err != nil {
		return nil, err
	}
	inFirstLayer := func(stored string) bool { return strings.HasPrefix(stored, "blk.0.") }
	if n.MTP == nil || c.InFolder() || slices.ContainsFunc(c.Names(), inFirstLayer) {
		return joinSmallModel(target, c)
	}
	// llama.cpp's converter can write a head apart from its model.
	if n.Family != target.Family || n.Layers != target.Layers || n.Width != target.Width || n.Vocab != target.Vocab {
		return nil, fmt.Errorf("this is the MTP head of a %s model of %d layers, a width of %d and a vocabulary of %d, unlike the model", n.Family.Name, n.Layers, n.Width, n.Vocab)
	}
	return joinMTP(target, n)
}

func joinMTP(target *family.Model, n *family.Network) (*Drafter, error) {
	if n.MTP == nil {
		return nil, errors.New("the model has no MTP head; Qwen3.5 models have one, but many exports leave it out")
	}
	l, head := n.Table.NewLoader(target.Weights.Recipe), *n.MTP
	head.Weights = l
	plan, err := target.PlanWith(head)
	if err != nil {
		return nil, err
	}
	d := &Drafter{Kind: MTP, Plan: plan, MaxDepth: maxChain, Weights: l, shared: n == target.Network}
	return d, l.CheckAllRead("an MTP head of one layer", n.InMTP)
}

func joinSmallModel(target *family.Model, c *checkpoint.Checkpoint) (*Drafter, error) {
	small, err := family.Load(c, target.Weights.Recipe, target.Storage)
	if err != nil {
		return nil, err
	}
	// Both keep keys in the slot, which a draft must leave as it is.
	if hasOp(small.Plan, func(a backend.Attention) bool { return a.Window > 0 || a.Index != nil }) {
		return nil, fmt.Errorf("a %s model cannot draft for another, since its attention is sliding or sparse", small.Family.Name)
	}
	if small.Vocab != target.Vocab {
		return nil, fmt.Errorf("the drafter has a vocabulary of %d, but the model one of %d", small.Vocab, target.Vocab)
	}
	for id := range int32(min(small.Tokenizer.Len(), target.Tokenizer.Len())) {
		if ours, theirs := target.Tokenizer.Bytes(id), small.Tokenizer.Bytes(id); !bytes.Equal(ours, theirs) {
			return nil, fmt.Errorf("token %d is %.60q to the drafter, but %.60q to the model", id, theirs, ours)
		}
	}
	d := &Drafter{Kind: SmallModel, MaxDepth: maxChain, Recurrent: recurs(small.Plan), Weights: small.Table.NewLoader(target.Weights.Recipe)}
	d.Plan, err = target.PlanWith(nn.SmallModel{Decoder: small.Decoder, Weights: d.Weights, Layers: small.Layer})
	return d, err
}

func hasOp[T backend.Op](plan *backend.Plan, matches func(T) bool) bool {
	return slices.ContainsFunc(plan.Ops, func(op backend.Op) bool {
		t, ok := op.(T)
		return ok && matches(t)
	})
}

func recurs(plan *backend.Plan) bool { return hasOp(plan, func(backend.Delta) bool { return true }) }
