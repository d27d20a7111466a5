package probe

import (
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/quant"
)

func TestOnlyExpertsInUseCount(t *testing.T) {
	m := &backend.Matrix{Rows: 5, Cols: 2, Stored: quant.F16}
	d := count(&backend.Plan{Ops: []backend.Op{
		backend.Linear{Weight: m},
		backend.Route{Top: 2},
		backend.Experts{Experts: slices.Repeat([]backend.Expert{{Gate: m, Up: m, Down: m}}, 8)},
		backend.Pick{},
		backend.Linear{Weight: m},
	}})
	// An expert is 30 products and 60 bytes. Two rows use three and a half of them on average.
	got, want := []float64{d.Linear, d.Head, d.Weights(1), d.Weights(2), d.Weights(512)}, []float64{70, 10, 160, 250, 520}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
