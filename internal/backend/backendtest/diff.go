package backendtest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/reference"
)

// rowsDiffer describes the first difference of bits, or returns "". NaN differs from everything.
func rowsDiffer(got, want [][]float32) string {
	if len(got) != len(want) {
		return fmt.Sprintf("%d rows, want %d", len(got), len(want))
	}
	for row := range want {
		if len(got[row]) != len(want[row]) {
			return fmt.Sprintf("row %d has %d columns, want %d", row, len(got[row]), len(want[row]))
		}
		for column, w := range want[row] {
			if g := got[row][column]; math.Float32bits(g) != math.Float32bits(w) || math.IsNaN(float64(g)) {
				return fmt.Sprintf("row %d, column %d is %g (%#x), want %g (%#x)", row, column, g, math.Float32bits(g), w, math.Float32bits(w))
			}
		}
	}
	return ""
}

// SameRows wants some rows, with equal bits and no NaN.
func SameRows(t testing.TB, got, want [][]float32) {
	t.Helper()
	if len(want) == 0 {
		t.Fatal("there are no rows to compare")
	}
	if where := rowsDiffer(got, want); where != "" {
		t.Fatal(where)
	}
}

// same compares with rows of the reference. If they differ, it looks for the op that is to blame.
func (s *Session) same(got, want [][]float32) {
	s.t.Helper()
	where := rowsDiffer(got, want)
	if where == "" {
		return
	}
	blame := Diff(s.t, s.backend, reference.Backend{}, s.plan, s.Limits(), s.steps)
	if blame == "" {
		blame = "no op differs when every value is returned, so suspect fusion or the reuse of memory"
	}
	s.t.Fatalf("%s\n%s", where, blame)
}

// ReturningAll returns a plan whose results, in every entry, are the outputs of its ops, in order. It is a
// dump that works on any backend, and it keeps ops from being fused.
func ReturningAll(plan *backend.Plan) *backend.Plan {
	all := *plan
	all.Entries = slices.Clone(plan.Entries)
	for _, p := range all.All() {
		p.Results = nil
		for _, op := range p.Ops {
			if _, out := op.Operands(); out != backend.None {
				p.Results = append(p.Results, out)
			}
		}
	}
	return &all
}

// Diff takes two backends through the same steps, and names the first op whose output or state differs
// between them. It returns "" if none does.
func Diff(t testing.TB, b, oracle backend.Backend, plan *backend.Plan, limits backend.Limits, steps []Step) string {
	t.Helper()
	all := ReturningAll(plan)
	got, want := Start(t, b, all, limits), Start(t, oracle, all, limits)
	for n, step := range steps {
		results, wanted := got.Do(step).Results, want.Do(step).Results
		for i, op := range plan.Entry(step.Batch.Entry).Ops {
			if _, out := op.Operands(); out == backend.None {
				continue
			}
			if where := rowsDiffer(results[0], wanted[0]); where != "" {
				return fmt.Sprintf("step %d, op %d (%s) of the entry %q: %s", n, i, backend.OpName(op), step.Batch.Entry, where)
			}
			results, wanted = results[1:], wanted[1:]
		}
		if where := stateDiffers(got, want, step); where != "" {
			return fmt.Sprintf("step %d: %s", n, where)
		}
	}
	return ""
}

// inLockstep wants the reference's outputs and state after each step.
func (s *suite) inLockstep(t *testing.T, plan *backend.Plan, steps ...Step) {
	t.Helper()
	got, want := s.start(t, plan), Start(t, reference.Backend{}, plan, Limits)
	for n, step := range steps {
		got.sameOutputs(got.Do(step), want.Do(step))
		if where := stateDiffers(got, want, step); where != "" {
			t.Fatalf("step %d: %s", n, where)
		}
	}
}

func (s *Session) sameOutputs(got, want backend.Outputs) {
	s.t.Helper()
	if len(got.Results) != len(want.Results) {
		s.t.Fatalf("%d results, want %d", len(got.Results), len(want.Results))
	}
	s.same(got.Logits, want.Logits)
	for i, rows := range want.Results {
		s.same(got.Results[i], rows)
	}
}
