package gpu

import (
	"flag"
	"slices"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var slow = flag.Bool("slow", false, "run the tests that load a model, and so the self-check, on the interpreter")

func TestVectorsHaveTheHostsBits(t *testing.T) {
	if !*slow {
		t.Skip("it needs -slow")
	}
	n, _ := simulated(sim.Options{})
	assemble.RegisterDriver("interpreted", n)
	defer assemble.RegisterDriver("interpreted", nil)
	for _, f := range []modeltest.Fixture{modeltest.BERTMean, modeltest.Qwen3Embedding} {
		var vectors [2][][]float32
		for i, device := range []string{"cpu", "interpreted"} {
			m := must(idem.Load(t.Context(), f.Folder(), idem.Options{Device: device, Threads: 1, CacheDisk: -1}))
			vectors[i] = must(m.Embed(t.Context(), f.Vectors(t).Texts[:3], idem.EmbedSettings{})).Vectors
			must(0, m.Close())
		}
		if !slices.EqualFunc(vectors[0], vectors[1], slices.Equal) {
			t.Errorf("%s: the host gives %v, and the device %v", f, vectors[0], vectors[1])
		}
	}
}
