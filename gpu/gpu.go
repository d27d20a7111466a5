// Package gpu adds the GPU backends to idem. Import it for its effect:
//
//	import _ "github.com/idem-llm/idem/gpu"
//
// Options.Device may then be "cuda" or "cuda:N", and its default takes an NVIDIA GPU where there is one that passes
// the self-check. The logits are the CPU's, bit for bit.
//
// The driver is loaded when it is first needed, without cgo. On Linux that links the program to glibc, unless it is
// built with the tag static, which leaves the GPUs out.
package gpu

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/backend"
	executor "github.com/idem-llm/idem/internal/backend/gpu"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda"
	"github.com/idem-llm/idem/internal/base/host"
)

func init() { assemble.RegisterDriver(cuda.Kind, newNVIDIA(cuda.System)) }

// nvidia implements assemble.Driver.
type nvidia struct {
	start func() (*cuda.Driver, error)

	mutex sync.Mutex
	// listed are the devices that Devices has opened. Opening one anew takes a good part of a second, so the one
	// that is chosen stays open while plans are considered.
	listed map[int]*cuda.Device
}

func newNVIDIA(load func() (cuda.Library, error)) *nvidia {
	return &nvidia{listed: map[int]*cuda.Device{}, start: sync.OnceValues(func() (*cuda.Driver, error) {
		library, err := load()
		if err != nil {
			return nil, err
		}
		return cuda.Start(library)
	})}
}

// absent is the ordinary state of a machine without such a GPU.
type absent struct{ error }

func (absent) Is(target error) bool { return target == assemble.ErrNoDriver }

// Devices leaves out those that cannot be used, and fails with their reasons if no other is left.
func (n *nvidia) Devices() (devices []assemble.Device, err error) {
	driver, err := n.start()
	if errors.Is(err, cuda.ErrAbsent) {
		return nil, absent{err}
	} else if err != nil {
		return nil, err
	}
	count, err := driver.Count()
	for index := range count {
		d, failure := n.describe(driver, index)
		if failure == nil {
			devices = append(devices, d)
		}
		err = errors.Join(err, failure)
	}
	if len(devices) > 0 {
		return devices, nil
	}
	return nil, err
}

func (n *nvidia) describe(driver *cuda.Driver, index int) (assemble.Device, error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.listed[index] == nil {
		d, err := driver.Open(index)
		if err != nil {
			return assemble.Device{}, err
		}
		n.listed[index] = d
	}
	p := n.listed[index].Properties()
	free, err := n.listed[index].FreeMemory()
	if p.Integrated { // the driver counts cached files as used, though the system gives them up
		memory, _ := host.ReadMemory() // zero where the system does not tell
		free = max(free, min(memory.Available, p.Memory))
	}
	return assemble.Device{
		Index: index, Name: p.Name, Total: p.Memory, Free: free, Integrated: p.Integrated, Software: cuda.Simulated, Faster: !cuda.Simulated,
	}, err
}

// closeListed gives back the memory that the other devices' contexts take.
func (n *nvidia) closeListed(but int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for index, d := range n.listed {
		if index != but {
			_ = d.Close() // it will not be used
			delete(n.listed, index)
		}
	}
}

func (n *nvidia) open(index int, options executor.Options) (*executor.Backend, error) {
	driver, err := n.start()
	if err != nil {
		return nil, err
	}
	d, err := driver.Open(index)
	if err != nil {
		return nil, err
	}
	return executor.New(d, options), nil
}

func (n *nvidia) Check(index int, cpu *assemble.CPU) error {
	b, err := n.open(index, executor.Options{Budget: 256 << 20, Host: cpu})
	if err != nil {
		return err
	}
	return errors.Join(b.CheckDevice(), b.Close())
}

// leastWeights is about what a CPU reads in the time that a GPU spends on a pass's launches alone.
const leastWeights = 32 << 20

func (n *nvidia) Open(r assemble.DeviceRequest) (backend.Backend, error) {
	if r.Auto && weightBytes(r.Plan) < leastWeights {
		n.closeListed(-1)
		return nil, fmt.Errorf("the CPU is faster for a model of less than %d MiB", leastWeights>>20)
	}
	options := executor.Options{Budget: r.Budget, Host: r.Host, Context: r.Context, Log: r.Log, Progress: r.Progress}
	if r.CacheDir != "" {
		options.CheckDir = filepath.Join(r.CacheDir, "checked")
	}
	n.closeListed(r.Index)
	b, err := n.open(r.Index, options)
	if err != nil {
		return nil, err
	}
	return opened{b, n}, nil
}

// opened is a backend whose device is also listed until it compiles.
type opened struct {
	*executor.Backend
	driver *nvidia
}

// Compile leaves the context to the backend, so that Close ends it. After a fault nothing else frees its memory.
func (o opened) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	o.driver.closeListed(-1)
	return o.Backend.Compile(plan, limits)
}

func weightBytes(plan *backend.Plan) (bytes int) {
	for _, op := range plan.Ops {
		if op, ok := op.(backend.Weighted); ok {
			for _, m := range op.Matrices() {
				bytes += m.Rows * m.Type.RowBytes(m.Cols)
			}
		}
	}
	return bytes
}
