package arith

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/backend/layout"
	"github.com/idem-llm/idem/internal/base/quant"
)

func TestExpIsAccurate(t *testing.T) {
	for x := float32(layout.ExpFloor); x < layout.ExpCeiling; x += 0.0137 {
		if got, want := float64(Exp(x)), math.Exp(float64(x)); !(math.Abs(got/want-1) <= 3e-7) {
			t.Fatalf("Exp(%g) = %g, want %g", x, got, want)
		}
	}
}

func TestRoutesAmongNaNsAreValid(t *testing.T) {
	nan := float32(math.NaN())
	for _, scores := range [][]float32{{nan, nan, nan, nan}, {nan, 1, 2, 3}, {1, nan, 2, nan}} {
		route := []float32{-1, -1, 0, 0}
		Route(route, scores, scores, 1, true)
		if !(0 <= route[0] && route[0] < route[1]) {
			t.Errorf("%v chooses %v", scores, route[:2])
		}
	}
}

// A packer may keep only what a type's chain reads.
func TestBlocksHaveOnlyWhatTheirChainReads(t *testing.T) {
	const cols = 1024
	for _, typ := range slices.DeleteFunc(quant.Supported(), quant.Type.IsFloat) {
		row, chain := make([]byte, typ.RowBytes(cols)), ChainOf(typ)
		quant.Random(typ, row, 1, rand.NewPCG(1, 2))
		blocks := Unpack(nil, typ, row)
		some := func(f func(b Block) bool) bool { return slices.ContainsFunc(blocks, f) }
		if len(blocks) != cols/layout.Block*chain.Blocks() ||
			some(func(b Block) bool { return b.Scales[0] != b.Scales[1] }) != (chain == ChainHalves) ||
			some(func(b Block) bool { return b.Minima[0] != b.Minima[1] }) != (chain == ChainHalfMinima) ||
			some(func(b Block) bool { return b.Minima[0] != 0 }) != (chain == ChainMinimum || chain == ChainHalfMinima) {
			t.Errorf("the %d blocks of %s do not fit chain %d", len(blocks), typ, chain)
		}
	}
}
