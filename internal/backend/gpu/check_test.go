package gpu

import (
	"errors"
	"os"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
	"github.com/idem-llm/idem/internal/base/quant"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var smallLimits = backend.Limits{Rows: 8, Logits: 2, Context: 1024, Drafts: 2, Pages: 2, Slots: 2}

func TestTheSelfCheckRefusesAWrongKernel(t *testing.T) {
	for name, fault := range map[string][2]string{
		"a constant that is one bit off": {"0fBF318000", "0fBF318001"},
		"a wrong lane":                   {", 8, 31, -1;", ", 9, 31, -1;"},
		"a wrong softplus":               {"0d3FE5555555555555", "0d3FE5550000000000"},
		"a missing barrier":              {"bar.sync 0;\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			b, _ := simulated(t, sim.Options{Replace: fault}, Options{CheckDir: dir})
			_, err := b.Compile(samplePlan(), smallLimits)
			if !errors.Is(err, ErrCheck) && !errors.Is(err, backend.ErrLost) {
				t.Errorf("got %v", err)
			}
			if records := must(os.ReadDir(dir)); len(records) > 0 {
				t.Error("it is remembered to have passed")
			}
		})
	}
}

func TestASelfCheckIsRememberedForItsKernelsAndCard(t *testing.T) {
	dir, plan := t.TempDir(), backendtest.HybridPlan(quant.Q4_0)
	checks := func(machine sim.Options, plan *backend.Plan) bool {
		b, driver := simulated(t, machine, Options{CheckDir: dir})
		if err := must(b.Compile(plan, smallLimits)).Close(); err != nil {
			t.Fatal(err)
		}
		return len(driver.Ran()) > 0
	}
	if !checks(sim.Options{}, plan) || checks(sim.Options{}, plan) {
		t.Error("it should run the first time alone")
	}
	if !checks(sim.Options{Memory: 3 << 30}, plan) || !checks(sim.Options{}, backendtest.HybridPlan(quant.Q8_0)) {
		t.Error("it should run for another card, and for other kernels")
	}
}

func TestCheckDevice(t *testing.T) {
	if !*full {
		t.Skip("it needs -full")
	}
	if err := tested(t).CheckDevice(); err != nil {
		t.Error(err)
	}
}

func openVariant(t *testing.T, v modeltest.Variant) *backend.Plan {
	m := must(model.Open(v.Path, model.Options{CacheType: v.CacheType}))
	t.Cleanup(func() { _ = m.Close() })
	if v.Drafter == "" {
		return m.Plan
	}
	drafter := must(m.OpenDrafter(v.Drafter))
	t.Cleanup(func() { _ = drafter.Close() })
	return drafter.Plan
}

// The check fails unless it has reached every kernel, so this also shows that an excerpt leaves none out.
func TestEveryFamilyPassesTheSelfCheck(t *testing.T) {
	limits := smallLimits
	if *full {
		limits.Rows, limits.Logits = 32, 16
	}
	for _, v := range modeltest.Variants() {
		t.Run(v.Name, func(t *testing.T) {
			b, plan := tested(t), openVariant(t, v)
			list := placements(plan)
			for _, p := range []placement{list[0], list[len(list)/2], list[len(list)-1]} {
				if err := b.check(must(b.compile(plan, limits, must(backend.NewChecker(plan, limits)), p))); err != nil {
					t.Errorf("where %q: %v", p.describe(plan), err)
				}
				if !*full {
					break
				}
			}
		})
	}
}

func TestAnExcerptOfALargeModelIsAFewLayers(t *testing.T) {
	b, _ := simulated(t, sim.Options{Processors: 132}, Options{Budget: 1 << 40})
	whole := dense27B.plan(quant.Q4_0)
	c := must(b.place(whole, realLimits))
	needed := c.launchesIn(c.shapes()...)
	plan, where := c.excerpt(needed)
	if len(plan.Ops) > len(whole.Ops)/16 {
		t.Errorf("it has %d of %d ops", len(plan.Ops), len(whole.Ops))
	}
	part, has := must(b.compile(plan, realLimits, must(backend.NewChecker(plan, realLimits)), where)), map[*lazyKernel]bool{}
	for _, u := range part.launchesIn(part.shapes()...) {
		has[u.kernel] = true
	}
	for _, u := range needed {
		if !has[u.kernel] {
			t.Errorf("it lacks the %T of op %d", u.spec, u.op)
		}
	}
}
