package engine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// narrow is a backend whose passes have at most so many rows. Its programs refuse a wider one by their limits.
type narrow struct {
	backend.Backend
	width int
}

func (n narrow) Capabilities(plan *backend.Plan) backend.Capabilities {
	c := n.Backend.Capabilities(plan)
	c.Width = n.width
	return c
}

func (s subject) narrowed(width int) subject {
	s.tested = narrow{s.backend, width}
	return s
}

func TestPassesAreCutToTheBatchWidth(t *testing.T) {
	s := fixture(t, modeltest.Qwen35)
	for width, want := range map[int]string{16: "[16 16 16 2 1 1]", 24: "[24 24 2 1 1]", 1: "[1" + strings.Repeat(" 1", 51) + "]"} {
		var launches []int
		r := newRig(t, s.narrowed(width), setup{run: func(p backend.Program, b *backend.Batch, out *backend.Outputs) error {
			launches = append(launches, len(b.Runs[0].Tokens))
			return p.Run(b, out)
		}})
		r.askAll(request(text(1, 50), 3))
		expect(t, "launches", fmt.Sprint(launches), want)
		expect(t, "log lines", r.log.count(fmt.Sprint("width=", width, " ")), 1)
	}
}

func TestSequencesAndDraftsShareTheBatchWidth(t *testing.T) {
	for _, s := range []subject{fakeHybrid.withOracle(), neural(t, neuralPairs[4]), neural(t, neuralPairs[5])} {
		r := newRig(t, s.narrowed(16), setup{parallel: 20})
		var requests []Request
		for i := range 20 {
			requests = append(requests, request(text(i, 1+i%3*10), 30))
		}
		r.askAll(requests...)
		expect(t, "failed passes and drafters", r.log.count("failed"), 0)
		expect(t, "drafted", r.Stats().DraftedTokens > 0, true)
	}
}

type lacking struct{ backend.Backend }

func (lacking) Capabilities(*backend.Plan) backend.Capabilities {
	return backend.Capabilities{Device: "cuda:0", Missing: []string{"Delta", "Conv"}}
}

func TestABackendThatLacksAnOpIsRefused(t *testing.T) {
	_, err := PlanMemory(lacking{fakeDense.backend}, nil, Wants{Memory: plenty, Context: 100})
	expect(t, "error", fmt.Sprint(err), "cuda:0 cannot run this model, since it lacks Delta, Conv")
}
