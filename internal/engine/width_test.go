package engine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// device stands for hardware whose kernels have fixed widths. It notes the rows of each launch, and
// refuses one that is wider than it can take.
type device struct {
	backend.Program
	kernels  backend.Kernels
	most     int
	launches *[]int
}

func (d device) Kernels() backend.Kernels { return d.kernels }

func (d device) Run(b *backend.Batch, out *backend.Outputs) error {
	rows := 0
	for _, run := range b.Runs {
		rows += len(run.Tokens)
	}
	if *d.launches = append(*d.launches, rows); rows > d.most {
		return fmt.Errorf("a launch of %d rows", rows)
	}
	return d.Program.Run(b, out)
}

func onDevice(kernels backend.Kernels, most int, launches *[]int) setup {
	return setup{wrap: func(p backend.Program) backend.Program { return device{p, kernels, most, launches} }}
}

var narrow = backend.Kernels{Families: [][]int{{128, 16, 16}}}

func TestPassesAreCutToTheBatchWidth(t *testing.T) {
	s := fixture(t, modeltest.Qwen35)
	for _, c := range []struct {
		kernels backend.Kernels
		width   int
		want    string
	}{
		{narrow, 16, "[16 16 16 2 1 1]"},
		{backend.Kernels{Planned: 24}, 24, "[24 24 2 1 1]"},
		{backend.Kernels{}, 1, "[1" + strings.Repeat(" 1", 51) + "]"},
	} {
		var launches []int
		r := newRig(t, s, onDevice(c.kernels, c.width, &launches))
		r.askAll(request(text(1, 50), 3))
		expect(t, "launches", fmt.Sprint(launches), c.want)
		expect(t, "log lines", r.log.count(fmt.Sprint("width=", c.width, " ")), 1)
	}
}

func TestSequencesAndDraftsShareTheBatchWidth(t *testing.T) {
	for _, s := range []subject{fakeHybrid.withOracle(), neural(t, neuralPairs[4]), neural(t, neuralPairs[5])} {
		var launches []int
		c := onDevice(narrow, 16, &launches)
		c.parallel = 20
		r := newRig(t, s, c)
		var requests []Request
		for i := range 20 {
			requests = append(requests, request(text(i, 1+i%3*10), 30))
		}
		r.askAll(requests...)
		expect(t, "failed passes and drafters", r.log.count("failed"), 0)
		expect(t, "drafted", r.Stats().DraftedTokens > 0, true)
	}
}

func TestAPlanThatContradictsTheKernelsIsRefused(t *testing.T) {
	plan := must(PlanMemory(fakeDense.backend, nil, Wants{Memory: plenty, Context: 100}))
	program := device{Program: must(fakeDense.backend.Compile(nil, plan.Limits)), kernels: backend.Kernels{Families: narrow.Families, Planned: 128}}
	if _, err := New(program, Options{Memory: plan, Vocab: fakeVocab}); err == nil || !strings.Contains(err.Error(), "batch width of 128") {
		t.Errorf("got %v", err)
	}
}
