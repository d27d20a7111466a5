package nn

import (
	"cmp"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
)

// Drafter is a network that guesses a decoder's next tokens. Its two parts must keep the same planes in
// the same order.
type Drafter interface {
	source() *source
	// readsLastLayer reports whether context needs the target's last layer on every row.
	readsLastLayer(target Decoder) bool
	// context fills the drafter's planes at the end of each of the target's passes. It may emit whole
	// layers: what leads to no plane is dropped.
	context(b Builder, target *trunk)
	// propose writes the plan of backend.DraftEntry.
	propose(b Builder, target *trunk) (logits, hidden backend.Value)
}

func (b Builder) attach(d Drafter, target *trunk) {
	b.source, b.sharing = d.source(), true
	d.context(b, target)
	b.plan.Ops = prune(&b.plan)

	entry := Builder{writing: newWriting(b.storage), source: b.source, sharing: true}
	entry.err = b.err
	logits, hidden := d.propose(entry, target)
	entry.plan.Logits = logits
	if hidden != backend.None {
		entry.plan.Results = []backend.Value{hidden}
	}
	b.plan.Entries, b.err = []backend.Entry{{Name: backend.DraftEntry, Plan: entry.plan}}, cmp.Or(b.err, entry.err)
}

// prune returns the ops that lead to the logits or to a plane.
func prune(p *backend.Plan) []backend.Op {
	var kept []backend.Op
	needed := map[backend.Value]bool{p.Logits: true}
	for _, op := range slices.Backward(p.Ops) {
		if _, out := op.Operands(); !needed[out] {
			switch a := op.(type) {
			case backend.Attention:
				op = a.Store()
			case backend.Stateful:
			default:
				continue
			}
		}
		in, _ := op.Operands()
		for _, v := range in {
			needed[v] = true
		}
		kept = append(kept, op)
	}
	slices.Reverse(kept)
	return kept
}

// SmallModel drafts with a decoder of its own, which follows every token that the target runs.
type SmallModel struct {
	Decoder Decoder
	Weights Weights
	Layers  Layers
}

func (s SmallModel) source() *source             { return newSource(s.Weights, s.Decoder.Eps, s.Decoder.Rotation) }
func (SmallModel) readsLastLayer(Decoder) bool   { return false }
func (s SmallModel) context(b Builder, _ *trunk) { s.Decoder.write(b, s.Layers, false) }

func (s SmallModel) propose(b Builder, _ *trunk) (logits, hidden backend.Value) {
	return s.Decoder.write(b, s.Layers, false).logits, backend.None
}
