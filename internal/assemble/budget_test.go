package assemble_test

import (
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestModelsShareTheDefaultBudget(t *testing.T) {
	const total = 160 << 20
	assemble.SetDefaultBudget(t, total)
	may := func(m *assemble.Running) int64 {
		if _, _, err := assemble.Ask(t, m); err != nil { // the figures are those of the last pass
			t.Fatal(err)
		}
		plan := m.Info.Memory
		return plan.Budget - plan.State + m.Engine.Stats().StateBudget
	}
	first := load(t, modeltest.Qwen35.GGUF(), options("cpu"))
	if alone := may(first); alone != total {
		t.Errorf("alone it may take %d bytes", alone)
	}
	second := load(t, modeltest.Qwen3.GGUF(), options("cpu"))
	if a, b := may(first), may(second); a+b > total || a+b < total-1 || a <= first.Info.Memory.Least() || b <= second.Info.Memory.Least() {
		t.Errorf("together they may take %d and %d bytes", a, b)
	}
	if _, err := assemble.Load(t.Context(), modeltest.Llama.GGUF(), options("cpu")); err == nil || !strings.Contains(err.Error(), "other models") {
		t.Errorf("a third, which does not fit: %v", err)
	}
	if err := second.Close(); err != nil {
		t.Fatal(err)
	}
	if again := may(first); again != total {
		t.Errorf("alone again it may take %d bytes", again)
	}
	embedder := load(t, modeltest.BERTMean.Folder(), options("cpu"))
	if beside := may(first); beside != total-embedder.Info.Memory.Least() {
		t.Errorf("beside an embedder of %d bytes it may take %d", embedder.Info.Memory.Least(), beside)
	}
}

func TestRequestsKeepTheirFloorWhereTheContextIsCut(t *testing.T) {
	opts := options("cpu")
	opts.Memory, opts.Context = 128<<20, 0
	info, err := assemble.Inspect(t.Context(), modeltest.Qwen35.GGUF(), opts)
	if plan := info.Memory; err != nil || plan.Limits.Context == plan.WantedContext || info.Requests != 32<<20 {
		t.Errorf("%d for requests in %s, %v", info.Requests, plan, err)
	}
}

func TestRequestsHaveAPartOfTheBudget(t *testing.T) {
	for budget, want := range map[int64]int64{128 << 20: 32 << 20, 512 << 20: 64 << 20, 64 * gib: gib} {
		opts := options("cpu")
		opts.Memory = budget
		info, err := assemble.Inspect(t.Context(), modeltest.Qwen3.GGUF(), opts)
		plan, taken := info.Memory, info.Memory.Footprint.Host
		if err != nil || info.Requests != want || plan.Reserve <= want || taken.Weights+taken.Scratch+plan.Reserve+plan.State != budget {
			t.Errorf("%d for requests in %s, %v", info.Requests, plan, err)
		}
	}
}
