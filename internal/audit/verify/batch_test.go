package verify

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// device is a program whose passes have a fixed width, with a fault that is planted before each pass.
type device struct {
	backend.Program
	width int
	fault func(*backend.Batch)
}

func (d device) Limits() backend.Limits {
	limits := d.Program.Limits()
	limits.Rows = d.width
	return limits
}

func (d device) Run(b *backend.Batch, out *backend.Outputs) error {
	if len(b.Runs[0].Tokens) > d.width {
		return fmt.Errorf("a launch of %d rows", len(b.Runs[0].Tokens))
	}
	if d.fault != nil && len(b.Runs[0].Tokens) > 1 {
		d.fault(b)
	}
	return d.Program.Run(b, out)
}

func TestBatchCheck(t *testing.T) {
	m, err := model.Open(modeltest.Qwen35.GGUF(), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	b, _ := cpu.New(cpu.Options{Threads: 1})
	program, err := b.Compile(m.Plan, backend.Limits{Rows: 128, Logits: 128, Context: 256, Pages: 5, Slots: 2})
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	const narrow = 16
	for says, d := range map[string]device{
		"55/55 rows identical to one at a time, in 5 passes of up to 16 rows, from positions 0 and 13: pass": {program, narrow, nil},
		"inconclusive: no pass had more than one row":                                                        {program, 1, nil},
		"FAIL: position 13 differs in the run from 13":                                                       {program, narrow, func(b *backend.Batch) { b.SlotCopies = nil }},
		"FAIL: position 16 differs in the run from 0": {program, narrow, func(b *backend.Batch) {
			if b.Runs[0].Start == 16 {
				b.Runs[0].Start = 0
			}
		}},
	} {
		result, err := checkBatch(t.Context(), d, m.Vocab)
		if err != nil || !strings.HasSuffix(result.String(), says) || ((&Report{Batch: result}).Err() == nil) != (result.Verdict == Pass) {
			t.Errorf("got %v, %v; want %q", result, err, says)
		}
	}
}

func TestEveryFamilyPassesTheBatchCheck(t *testing.T) {
	for _, v := range modeltest.Variants() {
		result, err := checkModelBatch(t.Context(), v.Path, idem.Options{Threads: 1, CacheType: v.CacheType})
		if err != nil || *result != (BatchResult{Verdict: Pass, Width: 96, Launches: 4, Rows: 215, Identical: 215}) {
			t.Errorf("%s: got %v, %v", v.Name, result, err)
		}
	}
}
