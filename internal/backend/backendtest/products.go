package cpu

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/base/mem"
	"github.com/idem-llm/idem/internal/base/quant"
)

// pinnedProducts has, for each version of the numerics, a digest of one product in every weight type.
// Nothing rewrites it: a result that changes needs a new version, and a new table.
var pinnedProducts = map[int]map[quant.Type]string{1: {
	quant.F32:     "45d274aedc8880b4",
	quant.F16:     "b17253c60615ee65",
	quant.Q4_0:    "6651a857f690e38e",
	quant.Q4_1:    "f41f368cb3f0bd00",
	quant.Q5_0:    "4edc2211188a76f7",
	quant.Q5_1:    "d5d8fc159bd3bca7",
	quant.Q8_0:    "f04bd25b8a7098cc",
	quant.Q2_K:    "fa4528fee817b8d3",
	quant.Q3_K:    "4bead55899f8e784",
	quant.Q4_K:    "91dbb746999f67d1",
	quant.Q5_K:    "f6562c5818046e97",
	quant.Q6_K:    "270e0f68f30bd5de",
	quant.IQ2_XXS: "3a544a24437f9605",
	quant.IQ2_XS:  "81d1b6a0e76e0132",
	quant.IQ3_XXS: "eb447bff951da5aa",
	quant.IQ1_S:   "2f8514517628ab3f",
	quant.IQ4_NL:  "620313849a4eb8f0",
	quant.IQ3_S:   "ddb5f19fc819a1cd",
	quant.IQ2_S:   "87364bf1722b94b4",
	quant.IQ4_XS:  "3aabd7fff3fb7fa3",
	quant.IQ1_M:   "ff964a8543a5e9e1",
	quant.BF16:    "88620e9efb7a963a",
	quant.TQ1_0:   "de9744eef1474c8e",
	quant.TQ2_0:   "25582beb7ee0dc17",
	quant.MXFP4:   "557d6c7de370fa6f",
	quant.NVFP4:   "81438467665da993",
	quant.Q1_0:    "667caca1b40c9607",
	quant.Q2_0:    "b567db9269c4b892",
	quant.PQ2_0:   "5ca554694797e885",
	quant.PTQ1_0:  "ac0b70697fece8b8",
	quant.FP8:     "6765aea8b38de030",
}}

func TestProductsHaveTheirPinnedBits(t *testing.T) {
	const channels, rows = 37, 5
	available, _ := ISAs()
	for _, typ := range quant.Supported() {
		p := &planner{random: rand.New(rand.NewPCG(uint64(typ), 1))}
		cols := max(3*typ.BlockSize(), 96)
		weight := &backend.Matrix{Rows: channels, Cols: cols, Stored: typ, Type: typ, Data: make([]byte, channels*typ.RowBytes(cols))}
		quant.Random(typ, weight.Data, 0.1, p.random)
		table := &backend.Matrix{Rows: rows, Cols: cols, Stored: quant.F32, Type: quant.F32, Data: mem.Bytes(p.uniform(rows*cols, 0.1, 3))}
		x := p.add(backend.Embed{Out: p.value(cols), Table: table})
		p.Logits = p.multiply(p.add(backend.Pick{In: x, Out: p.like(x)}), weight)
		for _, isa := range available {
			digest := sha256.New()
			for _, row := range play(t, compileForTest(t, &p.Plan, Options{ISA: isa}), always(rows), []int32{0, 1, 2, 3, 4}) {
				digest.Write(mem.Bytes(row))
			}
			if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != pinnedProducts[backend.NumericsVersion][typ] {
				t.Errorf("%s: quant.%s: %q,", isa, typ, got)
			}
		}
	}
}
