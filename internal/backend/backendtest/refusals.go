package cpu

import (
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

func TestBadBatchesAreRefused(t *testing.T) {
	p := compileForTest(t, randomPlan(smallShape, quant.F16), Options{})
	for want, spoil := range map[string]func(*backend.Batch, *backend.Run){
		"no tokens":              func(_ *backend.Batch, r *backend.Run) { r.Tokens = nil },
		"outside the context":    func(_ *backend.Batch, r *backend.Run) { r.Start = longRow },
		"outside the vocabulary": func(_ *backend.Batch, r *backend.Run) { r.Tokens[0] = testVocab },
		"rows of logits":         func(_ *backend.Batch, r *backend.Run) { r.Logits = 2 },
		"no slot -1":             func(_ *backend.Batch, r *backend.Run) { r.Slot = -1 },
		"0 pages":                func(_ *backend.Batch, r *backend.Run) { r.Pages = nil },
		"no page 999":            func(_ *backend.Batch, r *backend.Run) { r.Pages[0] = 999 },
		"take a snapshot":        func(_ *backend.Batch, r *backend.Run) { r.Snapshots = []backend.Snapshot{{After: 2}} },
		"1 draft rows among 1":   func(_ *backend.Batch, r *backend.Run) { r.Drafts = 1 },
		"has no entry":           func(b *backend.Batch, _ *backend.Run) { b.Entry = backend.DraftEntry },
		"a hidden row of 1":      func(_ *backend.Batch, r *backend.Run) { r.Hidden = []float32{1} },
		"draft rows exceeds": func(_ *backend.Batch, r *backend.Run) {
			r.Tokens, r.Drafts, r.Pages = make([]int32, 300), 299, make([]int, testPages)
		},
		"copy page": func(b *backend.Batch, _ *backend.Run) { b.PageCopies = []backend.Copy{{To: 999}} },
		"copy slot": func(b *backend.Batch, _ *backend.Run) { b.SlotCopies = []backend.Copy{{From: 999}} },
		"exceeds the limits": func(_ *backend.Batch, r *backend.Run) {
			r.Tokens, r.Pages = make([]int32, longRow), make([]int, testPages)
		},
	} {
		batch := backend.Batch{Runs: []backend.Run{{Tokens: []int32{1}, Pages: []int{0}}}}
		spoil(&batch, &batch.Runs[0])
		if err := p.Run(&batch, new(backend.Outputs)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMisshapenPlansAreRefused(t *testing.T) {
	plan := randomPlan(smallShape, quant.F16)
	for v := range plan.Widths {
		plan.Widths[v]++
		if _, err := measure(t, plan, leastLimits); err == nil {
			t.Errorf("a wrong width of value %d was accepted", v)
		}
		plan.Widths[v]--
	}
}

func TestDraftsThatCouldTouchTheTargetsStateAreRefused(t *testing.T) {
	withDraft := randomPlan(smallShape, quant.F16)
	withDraft.Entries = []backend.Entry{{Name: backend.DraftEntry, Plan: *randomPlan(smallShape, quant.F16)}}
	masked := randomPlan(smallShape, quant.F16)
	for i, op := range masked.Ops {
		if attention, ok := op.(backend.Attention); ok {
			attention.Mask.Ahead = true
			masked.Ops[i] = attention
		}
	}
	for want, plan := range map[string]*backend.Plan{"keeps no plane 0": withDraft, "cut into runs": masked} {
		if _, err := measure(t, plan, leastLimits); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
