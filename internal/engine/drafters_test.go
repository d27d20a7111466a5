package engine

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/engine/draft"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// noStutter allows the first five tokens, but none twice running. It fails if it is told of a token that
// it forbade, as it would be by a draft that was not drawn.
type noStutter struct{ last uint64 }

func (g *noStutter) Mask() []uint64 { return []uint64{0b11111 &^ g.last} }

// stutters marks the constraints that the cold run stands in for with a new noStutter.
func (*noStutter) stutters() bool { return false }

func (g *noStutter) Accept(token int32) error {
	if !allows(g.Mask(), token) {
		return fmt.Errorf("token %d is forbidden", token)
	}
	g.last = 1 << token
	return nil
}

type unconstrained struct{}

func (unconstrained) Mask() []uint64     { return nil }
func (unconstrained) Accept(int32) error { return nil }

// oracle drafts for a fake with the fake's own logits, computed from the start on another program.
// Like a real drafter, it spoils the pages at the positions that it was given.
type oracle struct{ target, own backend.Program }

func (oracle) MaxDepth() int { return 15 }

func (o oracle) Propose(wants []draft.Want) error {
	var out backend.Outputs
	for i := range wants {
		w := &wants[i]
		for pos := len(w.Tokens) - 1; pos < len(w.Tokens)+w.Depth; pos++ {
			alter(o.target, pageRef(w.Pages[pos/backend.PageTokens]), func(page []byte) { page[pos%backend.PageTokens*8]++ })
		}
		run := backend.Run{Tokens: w.Tokens, Logits: 1}
		for w.Draft = w.Draft[:0]; len(w.Draft) < w.Depth; {
			end := run.Start + len(run.Tokens)
			for len(run.Pages) < pagesFor(end) {
				run.Pages = append(run.Pages, len(run.Pages))
			}
			if err := o.own.Run(&backend.Batch{Runs: []backend.Run{run}}, &out); err != nil {
				return err
			}
			token, ok := w.Choose(end, out.Logits[0])
			if !ok {
				break
			}
			w.Draft, run.Tokens, run.Start = append(w.Draft, token), []int32{token}, end
		}
	}
	return nil
}

// withOracle gives a fake a drafter that is always right.
func (s subject) withOracle() subject {
	s.drafting = func(target backend.Program) Drafting {
		limits := target.Limits()
		limits.Rows, limits.Pages = limits.Context, pagesFor(limits.Context)
		return Drafting{Neural: oracle{target, must(s.backend.Compile(nil, limits))}, Always: true}
	}
	return s
}

// seer drafts from a sequence that is known. Unless it is right, each draft's third token is wrong.
type seer struct {
	truth []int32
	right bool
}

func (seer) MaxDepth() int { return 15 }

func (s seer) Propose(wants []draft.Want) error {
	for i := range wants {
		w := &wants[i]
		w.Draft = append(w.Draft[:0], s.truth[len(w.Tokens):][:w.Depth]...)
		if !s.right && w.Depth > 2 {
			w.Draft = edit(w.Draft, 2)
		}
	}
	return nil
}

// spoiler changes each token of another drafter with some chance.
type spoiler struct {
	Drafter
	chance float64
	random *rand.Rand
}

func (s spoiler) Propose(wants []draft.Want) error {
	err := s.Drafter.Propose(wants)
	for _, w := range wants {
		for i := range w.Draft {
			if s.random.Float64() < s.chance {
				w.Draft[i] = (w.Draft[i] + 1) % fakeVocab
			}
		}
	}
	return err
}

// with changes how a subject drafts.
func (s subject) with(change func(*Drafting)) subject {
	before := s.drafting
	s.drafting = func(p backend.Program) (d Drafting) {
		if before != nil {
			d = before(p)
		}
		change(&d)
		return d
	}
	return s
}

func spoiled(chance float64) func(*Drafting) {
	return func(d *Drafting) { d.Neural = spoiler{d.Neural, chance, rand.New(rand.NewPCG(1, 2))} }
}

func ngram(d *Drafting) { d.Lookup, d.Always = true, true }
func auto(d *Drafting)  { d.Lookup, d.Always = true, false }

// neuralPairs are targets and their drafters, under testdata. The windows of the DFlash drafters are 6 to
// 100 tokens wide. A model that drafts for itself is always right.
var neuralPairs = [][2]string{
	{"drafters/target", "mtp"},
	{"drafters/target", "drafters/dflash"},
	{"drafters/target", "drafters/dflash-causal"},
	{"drafters/target", "drafters/dflash-window"},
	{"drafters/target", "drafters/dflash2"},
	{"models/qwen35.gguf", "models/qwen35.gguf"},
	{"models/qwen3.gguf", "models/qwen3.gguf"},
}

func eachNeural(t *testing.T, test func(*testing.T, subject)) {
	for _, pair := range neuralPairs {
		t.Run(filepath.Base(pair[1]), func(t *testing.T) { test(t, neural(t, pair)) })
	}
}

func neural(t *testing.T, pair [2]string) subject {
	for i, name := range pair {
		if name != "mtp" {
			pair[i] = filepath.Join("..", "..", "testdata", name)
		}
	}
	return variant(t, modeltest.Variant{Name: pair[1], Path: pair[0], Drafter: pair[1]})
}

// recordDrafts notes the position and the tokens of each draft that is verified.
func recordDrafts(into *[]int32) func(backend.Program, *backend.Batch, *backend.Outputs) error {
	return func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
		for _, run := range b.Runs {
			if run.Drafts > 0 {
				*into = slices.Concat(*into, []int32{int32(run.Start)}, run.Tokens)
			}
		}
		return p.Run(b, out)
	}
}
