package model

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/nn"
)

// DrafterKind names a sort of neural drafter.
type DrafterKind string

// The kinds. The first is also the name that OpenDrafter takes for it.
const (
	MTP        DrafterKind = "mtp"
	DFlash     DrafterKind = "dflash"
	DFlash2    DrafterKind = "dflash2"
	SmallModel DrafterKind = "model"
)

// maxChain bounds the depth of drafters that guess one token a pass. Few such chains hold for longer.
const maxChain = 15

// Drafter is a neural drafter joined to its target. Package draft runs it.
type Drafter struct {
	Kind DrafterKind
	// Plan is measured and compiled in place of the target's. Its logits have the same bits, and its
	// pages and slots hold the drafter's state as well.
	Plan      *backend.Plan
	MaxDepth  int    // the most tokens in one draft
	Recurrent bool   // a SmallModel that has whole planes
	Block     *Block // DFlash and DFlash2 only

	loader *loader
	files  []fileState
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

// OpenDrafter joins a drafter to the model: its own head for the name "mtp", or else the DFlash drafter
// or small model at that path. Float weights are quantised as the model's are.
// One that does not fit the model is refused.
func (m *Model) OpenDrafter(name string) (*Drafter, error) {
	if name == string(MTP) {
		return m.openMTP()
	}
	d, err := m.openDFlash(name)
	if errors.Is(err, errNotDFlash) {
		return m.openSmallModel(name)
	}
	return d, err
}

// Close unmaps the drafter's own weights. A program compiled from Plan must be closed first.
func (d *Drafter) Close() error {
	if d.Kind == MTP {
		return nil
	}
	return d.loader.source.Close()
}

// StateFingerprint keys cached pages and slots, which depend on the drafter as well as on the target
// whose Fingerprint is given. Answers depend on the target alone. cacheDir is as for Model.Fingerprint.
func (d *Drafter) StateFingerprint(target, cacheDir string) string {
	return fingerprint(target, d.Plan, d.loader, d.files, cacheDir)
}

// planWith writes the model's plan again, around a drafter.
func (m *Model) planWith(drafter nn.Drafter) (*backend.Plan, error) {
	l := m.loader.fresh(m.loader.recipe)
	return l.config.plan(l, drafter)
}

const mtpProjection = "nextn.eh_proj.weight"

// HasMTP reports whether the model's files hold a multi-token prediction head.
func (m *Model) HasMTP() bool {
	l := m.loader
	return l.config.family.hybrid && l.format.has(l.format.storedName(fmt.Sprintf("blk.%d.%s", m.Layers, mtpProjection)))
}

func (m *Model) openMTP() (*Drafter, error) {
	l := m.loader.fresh(m.loader.recipe)
	if !m.HasMTP() {
		return nil, fmt.Errorf("%s has no MTP head; Qwen3.5 models have one, but many exports leave it out", l.path)
	}
	c := &l.config
	head := nn.MTP{Weights: l, Eps: c.decoder.Eps, Rotation: c.decoder.Rotation, Attention: qwen35Attention(c), FFN: c.ffn()}
	plan, err := m.planWith(head)
	if err != nil {
		return nil, withPath(l.path, err)
	}
	for _, name := range l.unread() {
		if l.format.inMTP(name) {
			return nil, fmt.Errorf("%s: tensor %.200q is no part of an MTP head of one layer", l.path, name)
		}
	}
	return &Drafter{Kind: MTP, Plan: plan, MaxDepth: maxChain, loader: l, files: m.files}, nil
}

func (m *Model) openSmallModel(path string) (*Drafter, error) {
	small, err := Open(path, Options{Quantize: m.loader.recipe.name})
	if err != nil {
		return nil, err
	}
	l := small.loader.fresh(m.loader.recipe)
	c := &l.config
	d := &Drafter{Kind: SmallModel, MaxDepth: maxChain, Recurrent: c.family.hybrid, loader: l, files: small.files}
	if err = m.checkSmallModel(small); err == nil {
		d.Plan, err = m.planWith(nn.SmallModel{Decoder: c.decoder, Weights: l, Layers: c.family.layers(c)})
	}
	if err != nil {
		_ = small.Close() // the first error is the one to tell
		return nil, withPath(path, err)
	}
	return d, nil
}

func (m *Model) checkSmallModel(small *Model) error {
	// Both keep keys in the slot, which a draft must leave as it is.
	if a := small.loader.config.attention; a.Window > 0 || a.Index != nil {
		return fmt.Errorf("a %s model cannot draft for another, since its attention is sliding or sparse", small.Family)
	}
	if small.Vocab != m.Vocab {
		return fmt.Errorf("the drafter has a vocabulary of %d, but the model one of %d", small.Vocab, m.Vocab)
	}
	for id := range int32(min(small.Tokenizer.Len(), m.Tokenizer.Len())) {
		if ours, theirs := m.Tokenizer.Bytes(id), small.Tokenizer.Bytes(id); !bytes.Equal(ours, theirs) {
			return fmt.Errorf("token %d is %.60q to the drafter, but %.60q to the model", id, theirs, ours)
		}
	}
	return nil
}
