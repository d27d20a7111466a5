// Package drivertest is a GPU driver for tests. Its devices compute on the CPU, and fail as they are told to.
package drivertest

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/backend"
)

// Driver implements assemble.Driver. The maps are by a device's index.
type Driver struct {
	List        []assemble.Device
	Absent      error
	FailCheck   map[int]error
	FailCompile map[int]error
	Wrong       bool        // its logits are slightly off
	Lost        atomic.Bool // every pass fails for good

	Passes, Held atomic.Int64 // that were run; backends and programs that are not closed

	mu       sync.Mutex
	requests []assemble.DeviceRequest
}

// Cards returns a fast device for each amount of free memory.
func Cards(free ...int64) (devices []assemble.Device) {
	for i, bytes := range free {
		devices = append(devices, assemble.Device{Index: i, Name: "Test card", Total: 2 * bytes, Free: bytes, Faster: true})
	}
	return devices
}

// Register offers the driver as "fake" until the test ends, and then checks that it holds nothing.
func (d *Driver) Register(t testing.TB) *Driver {
	assemble.RegisterDriver("fake", d)
	t.Cleanup(func() {
		assemble.RegisterDriver("fake", nil)
		if held := d.Held.Load(); held != 0 {
			t.Errorf("%d backends and programs were not closed", held)
		}
	})
	return d
}

// Requests returns what Open has been asked for.
func (d *Driver) Requests() []assemble.DeviceRequest {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.requests
}

// Devices implements assemble.Driver.
func (d *Driver) Devices() ([]assemble.Device, error) { return d.List, d.Absent }

// Check implements assemble.Driver.
func (d *Driver) Check(index int, _ *assemble.CPU) error { return d.FailCheck[index] }

// Open implements assemble.Driver.
func (d *Driver) Open(r assemble.DeviceRequest) (backend.Backend, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests = append(d.requests, r)
	if err := d.FailCheck[r.Index]; err != nil {
		return nil, err
	}
	d.Held.Add(1)
	return &device{d, r}, nil
}

type device struct {
	driver *Driver
	assemble.DeviceRequest
}

func (d *device) Capabilities(plan *backend.Plan) backend.Capabilities {
	c := d.Host.Capabilities(plan)
	c.Device = fmt.Sprint("fake:", d.Index)
	return c
}

func (d *device) Measure(plan *backend.Plan, limits backend.Limits) (backend.Footprint, error) {
	f, err := d.Host.Measure(plan, limits)
	return d.move(f), err
}

func (d *device) move(f backend.Footprint) backend.Footprint {
	f.Host, f.Device, f.DeviceBudget = backend.Memory{}, f.Host, d.Budget
	f.Device.Experts = 0
	return f
}

func (d *device) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	if err := d.driver.FailCompile[d.Index]; err != nil {
		return nil, err
	}
	p, err := d.Host.Compile(plan, limits)
	if err != nil {
		return nil, err
	}
	d.driver.Held.Add(1)
	return &program{p, d}, nil
}

func (d *device) Close() error {
	d.driver.Held.Add(-1)
	return nil
}

type program struct {
	backend.Program
	device *device
}

func (p *program) Footprint() backend.Footprint { return p.device.move(p.Program.Footprint()) }

func (p *program) Run(batch *backend.Batch, out *backend.Outputs) error {
	d := p.device.driver
	if d.Lost.Load() {
		return fmt.Errorf("the card fell off the bus: %w", backend.ErrLost)
	}
	d.Passes.Add(1)
	err := p.Program.Run(batch, out)
	for _, row := range out.Logits {
		if d.Wrong {
			row[0] += 1.0 / 1024
		}
	}
	return err
}

func (p *program) Close() error { return cmp.Or(p.Program.Close(), p.device.Close()) }
