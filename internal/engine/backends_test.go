package engine

import (
	"cmp"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/backend/reference"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// otherBackend runs the engine's passes in the tests of this file, while the CPU gives the cold answers.
type otherBackend struct {
	name  string
	open  func(testing.TB) backend.Backend
	seeds int  // mixes for each model; by default a share of -seeds
	slow  bool // keeps to few and short requests
}

// otherBackends may be added to by the init of a file with a build tag.
var otherBackends = []otherBackend{
	{name: "reference", slow: true, seeds: 1, open: func(testing.TB) backend.Backend { return &card{Backend: reference.Backend{}} }},
	{name: "card", slow: true, open: func(testing.TB) backend.Backend {
		return &card{Backend: must(cpu.New(cpu.Options{Threads: 1})), offload: true}
	}},
}

// eachOtherBackend has a subtest BACKEND/MODEL for each kind of state, and of drafter.
func eachOtherBackend(t *testing.T, test func(*testing.T, otherBackend, subject)) {
	for _, other := range otherBackends {
		run := func(name string, open func(*testing.T) subject) {
			t.Run(other.name+"/"+name, func(t *testing.T) {
				s := open(t)
				s.tested = other.open(t)
				test(t, other, s)
			})
		}
		for _, f := range []modeltest.Fixture{modeltest.Qwen3, modeltest.Qwen35MoE, modeltest.Ripple, modeltest.FlashNext} {
			run(string(f), func(t *testing.T) subject { return fixture(t, f).with(ngram) })
		}
		run("mtp", func(t *testing.T) subject { return neural(t, neuralPairs[0]) })
		run("dflash2", func(t *testing.T) subject { return neural(t, neuralPairs[4]) })
	}
}

func TestMixesOnOtherBackends(t *testing.T) {
	eachOtherBackend(t, func(t *testing.T, other otherBackend, s subject) {
		m := &mixer{t: t, subject: s, context: 400, brief: other.slow}
		if other.slow {
			m.context = 150
		}
		if err := m.playAll(cmp.Or(other.seeds, mixes(20))); err != nil {
			t.Fatal(err)
		}
	})
}

func TestCacheFoldersMoveBetweenBackends(t *testing.T) {
	eachOtherBackend(t, func(t *testing.T, _ otherBackend, there subject) {
		here := there
		here.tested = nil
		c, history := setup{dir: t.TempDir(), context: 150, pages: 8, slots: 8}, text(1, 66)
		for i, s := range []subject{here, there, here} {
			r := newRig(t, s, c)
			a := r.askAll(request(history, 3))[0]
			if i > 0 {
				expect(t, "restored", a.Restored, len(history)-2)
			}
			history = a.history(1)
			r.close()
		}
	})
}

func TestStateComesBackFromHostMemoryOnOtherBackends(t *testing.T) {
	eachOtherBackend(t, func(t *testing.T, _ otherBackend, s subject) {
		r := newRig(t, s, setup{context: 80, pages: 1, slots: 1, hostCache: 1000})
		for _, seed := range []int{1, 2} {
			r.askAll(request(text(seed, 66), 1))
		}
		expect(t, "cached", r.askAll(request(text(1, 66), 1))[0].Cached, 65)
		expect(t, "read from the host", r.Stats().HostReads > 0, true)
	})
}
