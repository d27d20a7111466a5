package gpu

import (
	"errors"
	"io"
	"testing"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/backendtest"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/base/quant"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func simulated(machine sim.Options) (*nvidia, *sim.Driver) {
	driver := sim.New(machine)
	return newNVIDIA(func() (cuda.Library, error) { return driver, nil }), driver
}

func TestADeviceThatFailsKeepsNoContext(t *testing.T) {
	n, driver := simulated(sim.Options{Devices: 2, LoseAfter: 1})
	must(n.Devices())
	plan := backendtest.HybridPlan(quant.Q4_0)
	b := must(n.Open(assemble.DeviceRequest{Budget: 1 << 30, Host: must(cpu.New(cpu.Options{Threads: 1})), Plan: plan}))
	if _, err := b.Compile(plan, backend.Limits{Rows: 2, Logits: 1, Context: 1024}); !errors.Is(err, backend.ErrLost) {
		t.Fatalf("got %v", err)
	}
	if err := b.(io.Closer).Close(); err != nil || driver.Held() != 0 {
		t.Errorf("%d objects are left; %v", driver.Held(), err)
	}
}

func TestAnIntegratedDeviceHasWhatTheSystemCanFree(t *testing.T) {
	const total = 1 << 20
	if memory, _ := host.ReadMemory(); memory.Available < total {
		t.Skip("the system does not say what it can free")
	}
	for integrated, want := range map[bool]int64{false: total / 4, true: total} {
		n, _ := simulated(sim.Options{Memory: total, Integrated: integrated})
		d := must(must(n.start()).Open(0))
		address := must(d.Allocate(total * 3 / 4)) // as cached files look to the driver
		if free := must(n.Devices())[0].Free; free != want {
			t.Errorf("integrated: %v; %d bytes are free, want %d", integrated, free, want)
		}
		d.Free(address)
	}
}
