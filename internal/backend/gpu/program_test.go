package gpu

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
	"github.com/idem-llm/idem/internal/base/quant"
)

const gib = 1 << 30

func TestPlacementLeavesRoomForASequence(t *testing.T) {
	limits := backend.Limits{Rows: 552, Logits: 40, Context: 262144, Drafts: 32}
	for _, c := range []struct {
		name    string
		plan    *backend.Plan
		budget  int64
		context int
		want    string
	}{
		{"27B on 24 GiB", dense27B.plan(quant.Q4_0), 22 * gib, 0, ""},
		{"27B with a long context", dense27B.plan(quant.Q4_0), 22 * gib, 200000, "layers run on the CPU"},
		{"27B on 12 GiB", dense27B.plan(quant.Q4_0), 11 * gib, 0, "the first "},
		{"35B-A3B on 12 GiB", mixture35.plan(quant.Q4_K), 11 * gib, 0, "the experts of "},
		{"35B-A3B on 3 GiB", mixture35.plan(quant.Q4_K), 2 * gib, 0, " layers and the experts of 40 of 40 layers"},
	} {
		b, _ := simulated(t, sim.Options{}, Options{Budget: c.budget, Context: c.context})
		f := must(b.Measure(c.plan, limits))
		spare := c.budget - f.Device.Weights - f.Device.Scratch - int64(max(c.context, agentContext)/backend.PageTokens)*f.Device.Page
		// It has moved no more than it had to: a layer is less than a GiB, and the scratch for a longer context a little.
		if !strings.Contains(f.Placement, c.want) || (c.want == "") != (f.Placement == "") || spare < 0 || c.want != "" && spare > 3*gib/2 {
			t.Errorf("%s: %q, with %d MiB to spare", c.name, f.Placement, spare>>20)
		}
		if f.Device.Page+f.Host.Page < f.Page || f.Device.Slot+f.Host.Slot < f.Slot {
			t.Errorf("%s: the parts of its state do not add up: %+v", c.name, f)
		}
		t.Logf("%s: %q; %d MiB of weights and %d of scratch on the device", c.name, f.Placement, f.Device.Weights>>20, f.Device.Scratch>>20)
	}
}

func TestTooLittleDeviceMemoryIsAClearError(t *testing.T) {
	plan := backendtest.HybridPlan(quant.Q4_0)
	b, _ := simulated(t, sim.Options{Memory: 100 << 10}, Options{})
	if _, err := b.Compile(plan, smallLimits); !errors.Is(err, backend.ErrNoMemory) || !strings.Contains(err.Error(), "--device-memory") {
		t.Errorf("on a full device: %v", err)
	}
	b, _ = simulated(t, sim.Options{}, Options{Budget: 1000})
	if _, err := (unchecked{Backend: b}).Compile(plan, smallLimits); err == nil || !strings.Contains(err.Error(), "its budget is") {
		t.Errorf("with a small budget: %v", err)
	}
}

func TestAPassTooLargeToIndexIsRefused(t *testing.T) {
	b, _ := simulated(t, sim.Options{}, Options{Budget: 1 << 40})
	for rows, refused := range map[int]bool{1<<31/5120 - 1: false, 1<<31/5120 + 1: true} {
		if _, err := b.Measure(productPlan(quant.Q4_0), backend.Limits{Rows: rows, Logits: 1, Context: 1}); (err != nil) != refused {
			t.Errorf("%d rows: %v", rows, err)
		}
	}
}

func oneToken() *backend.Batch {
	return &backend.Batch{Runs: []backend.Run{{Tokens: []int32{1}, Pages: []int{0}, Logits: 1}}}
}

func TestALostDeviceFailsEverything(t *testing.T) {
	read := func([]byte) error { return errors.New("state was shown") }
	for name, first := range map[string]func(backend.Program) error{
		"a pass as before": func(p backend.Program) error { return p.Run(oneToken(), &backend.Outputs{}) },
		"a new shape":      func(p backend.Program) error { return p.Run(manyTokens(2), &backend.Outputs{}) },
		"a transfer":       func(p backend.Program) error { return p.ReadState(backend.Ref{}, read) },
	} {
		b, driver := simulated(t, sim.Options{}, Options{})
		p := must(unchecked{Backend: b}.Compile(backendtest.HybridPlan(quant.Q4_0), smallLimits))
		if err := errors.Join(p.Reserve(backend.Ref{}), p.Reserve(backend.Ref{Kind: backend.Slot}), p.Run(oneToken(), &backend.Outputs{})); err != nil {
			t.Fatal(err)
		}
		driver.Lose()
		for i, err := range []error{
			first(p), p.Reserve(backend.Ref{N: 1}), p.ReadState(backend.Ref{}, read), p.Run(oneToken(), &backend.Outputs{}), p.Keep([]int{0}),
		} {
			if !errors.Is(err, backend.ErrLost) {
				t.Errorf("call %d from %s on: %v", i, name, err)
			}
		}
		_ = p.Close()
	}
}

func manyTokens(n int) *backend.Batch {
	batch := oneToken()
	batch.Runs[0].Tokens = make([]int32, n)
	return batch
}

func TestOldGraphsMakeRoomForANewOne(t *testing.T) {
	b, _ := simulated(t, sim.Options{Graphs: 1}, Options{})
	p := backendtest.Start(t, unchecked{Backend: b}, backendtest.HybridPlan(quant.Q4_0), smallLimits)
	for _, rows := range []int{1, 2, 1} {
		p.Do(backendtest.Step{Batch: *manyTokens(rows)})
	}
}

func TestABatchMayNameOnlyReservedState(t *testing.T) {
	b, _ := simulated(t, sim.Options{}, Options{})
	p := backendtest.Start(t, unchecked{Backend: b}, backendtest.HybridPlan(quant.Q4_0), smallLimits)
	p.Release(backend.Ref{Kind: backend.Slot, N: 1})
	snapshot, copied := oneToken(), oneToken()
	snapshot.Runs[0].Snapshots, copied.SlotCopies = []backend.Snapshot{{After: 1, Slot: 1}}, []backend.Copy{{From: 0, To: 1}}
	for _, batch := range []*backend.Batch{snapshot, copied} {
		if err := p.Run(batch, &backend.Outputs{}); err == nil || err.Error() != "slot 1 is not reserved" {
			t.Errorf("got %v", err)
		}
	}
	p.Do(backendtest.Step{Batch: *oneToken()})
}

// Any mix of pages and slots that fits the budget can be reserved, whatever came and went before, and none loses its bytes.
func TestStateFillsItsBudgetInAnyOrder(t *testing.T) {
	plan, limits := backendtest.HybridPlan(quant.Q4_0), smallLimits
	limits.Pages, limits.Slots = 60, 60
	b, _ := simulated(t, sim.Options{}, Options{})
	whole := unchecked{b, func(list []placement) placement { return list[0] }}
	m := must(whole.Measure(plan, limits)).Device
	room, sizes := 9*max(m.Page, m.Slot), [2]int64{m.Page, m.Slot}
	b.options.Budget = m.Weights + m.Scratch + room
	p := must(whole.Compile(plan, limits))
	defer p.Close()
	room = p.(*program).slab.size

	random, held, refused := rand.New(rand.NewPCG(1, 1)), map[backend.Ref]byte{}, 0
	for step := range 1500 {
		ref := backend.Ref{Kind: backend.Kind(random.IntN(2)), N: random.IntN(16)}
		if mark, ok := held[ref]; ok {
			if state := must(backend.StateBytes(p, ref)); bytes.Count(state, []byte{mark}) != len(state) {
				t.Fatalf("step %d: %v has lost its bytes", step, ref)
			}
			p.Release(ref)
			delete(held, ref)
			room += sizes[ref.Kind]
			continue
		}
		err := p.Reserve(ref)
		if errors.Is(err, backend.ErrNoMemory) && room < sizes[ref.Kind] {
			refused++
			continue
		}
		held[ref], room = byte(step), room-sizes[ref.Kind]
		err = errors.Join(err, p.WriteState(ref, func(state []byte) error {
			copy(state, bytes.Repeat([]byte{byte(step)}, len(state)))
			return nil
		}))
		if err != nil || room < 0 {
			t.Fatalf("step %d, with %d bytes free: %v", step, room, err)
		}
	}
	if refused == 0 {
		t.Error("it never filled up")
	}
}

// counting is a driver that only counts its streams' work.
type counting struct {
	cuda.Library
	replays, waits int
}

func (c *counting) Call(name string, args ...uintptr) uint32 {
	switch {
	case name == "cuGraphLaunch":
		c.replays++
	case name == "cuStreamSynchronize":
		c.waits++
	case !strings.HasPrefix(name, "cuMemcpy"):
		return c.Library.Call(name, args...)
	}
	return 0
}

func TestAPassIsOneGraphAndAllocatesNothing(t *testing.T) {
	d := &counting{Library: sim.New(sim.Options{})}
	b := open(t, d, 0, Options{})
	p := backendtest.Start(t, unchecked{Backend: b}, backendtest.HybridPlan(quant.Q4_0), smallLimits)
	batch, outputs := oneToken(), &backend.Outputs{}
	d.replays, d.waits = 0, 0
	allocations := testing.AllocsPerRun(9, func() {
		if err := p.Run(batch, outputs); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 || d.replays != 10 || d.waits != 10 {
		t.Errorf("10 passes made %d replays and %d waits, and %v allocations each", d.replays, d.waits, allocations)
	}
}

func TestStateIsReadWhileItsCellMoves(t *testing.T) {
	plan, limits := backendtest.HybridPlan(quant.Q4_0), smallLimits
	limits.Pages, limits.Slots = 200, 200
	b, _ := simulated(t, sim.Options{}, Options{})
	whole := unchecked{b, func(list []placement) placement { return list[0] }}
	m := must(whole.Measure(plan, limits)).Device
	b.options.Budget = m.Weights + m.Scratch + 4*max(m.Page, m.Slot)
	fill := func(p backend.Program, kind backend.Kind) (n int) {
		for p.Reserve(backend.Ref{Kind: kind, N: n}) == nil {
			n++
		}
		return n
	}
	for range 10 {
		p := must(whole.Compile(plan, limits))
		last := backend.Ref{N: fill(p, backend.Page) - 1}
		want := bytes.Repeat([]byte{7}, int(p.Footprint().Page))
		if err := p.WriteState(last, func(state []byte) error { copy(state, want); return nil }); err != nil {
			t.Fatal(err)
		}
		var reading sync.WaitGroup
		reading.Go(func() {
			for range 10 {
				if got, err := backend.StateBytes(p, last); err != nil || !bytes.Equal(got, want) {
					t.Errorf("the page has lost its bytes; %v", err)
				}
			}
		})
		for n := range last.N {
			p.Release(backend.Ref{N: n})
		}
		for n := range fill(p, backend.Slot) {
			_ = p.WriteState(backend.Ref{Kind: backend.Slot, N: n}, func(state []byte) error { clear(state); return nil })
		}
		reading.Wait()
		if p.(*program).slab.kinds[backend.Page].cellOf[last.N] == int32(last.N) {
			t.Error("the page has not moved")
		}
		_ = p.Close()
	}
}
