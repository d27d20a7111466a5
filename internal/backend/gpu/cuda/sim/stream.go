package sim

import (
	"errors"
	"fmt"
	"unsafe"
)

const (
	mostShared    = 99 << 10 // the least that any supported card allows
	defaultShared = 48 << 10
)

type work func() error

type stream struct {
	waiting   []work
	capturing bool
	captured  []work
}

// The two forms of a graph.
type (
	graph    []work
	instance []work
)

// streamArguments says which argument of a call is its stream.
var streamArguments = map[string]int{
	"cuStreamSynchronize": 0, "cuStreamBeginCapture_v2": 0, "cuStreamEndCapture": 0, "cuGraphLaunch": 1,
	"cuMemcpyHtoDAsync_v2": 3, "cuMemcpyDtoHAsync_v2": 3, "cuMemcpyDtoDAsync_v2": 3, "cuLaunchKernel": 8,
}

func (d *Driver) dispatchWork(name string, a []uintptr) error {
	switch name {
	case "cuStreamCreate":
		d.create(a[0], &stream{})
		return nil
	case "cuGraphInstantiateWithFlags":
		if limit := d.options.Graphs; limit > 0 && d.instances() >= limit {
			return errOutOfMemory
		}
		g, err := find[graph](d, a[1])
		if err == nil {
			d.create(a[0], instance(g))
		}
		return err
	}
	argument, ok := streamArguments[name]
	if !ok {
		return fmt.Errorf("the interpreter has no %s", name)
	}
	s, err := find[*stream](d, a[argument])
	switch {
	case err != nil:
		return err
	case name == "cuStreamBeginCapture_v2":
		s.capturing, s.captured = true, nil
	case name == "cuStreamEndCapture":
		s.capturing = false
		d.create(a[1], graph(s.captured))
	case name == "cuStreamSynchronize" && s.capturing:
		return errors.New("a stream cannot be awaited during its capture")
	case name == "cuStreamSynchronize":
		d.fault, s.waiting = runAll(s.waiting), s.waiting[:0]
		return d.fault
	default:
		w, err := d.newWork(name, a)
		if err != nil {
			return err
		}
		if s.capturing {
			s.captured = append(s.captured, w)
		} else {
			s.waiting = append(s.waiting, w)
		}
	}
	return nil
}

func (d *Driver) instances() (n int) {
	for _, object := range d.objects {
		if _, ok := object.(instance); ok {
			n++
		}
	}
	return n
}

func runAll(list []work) error {
	for _, w := range list {
		if err := w(); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) newWork(name string, a []uintptr) (work, error) {
	switch name {
	case "cuLaunchKernel":
		return d.newLaunch(a)
	case "cuGraphLaunch":
		g, err := find[instance](d, a[0])
		return func() error {
			d.graphs++
			if limit := d.options.LoseAfter; limit > 0 && d.graphs > limit {
				return errFallen
			}
			return runAll(g)
		}, err
	}
	n, onDevice := int(a[2]), func(address uintptr, n int) ([]byte, error) { return d.memory.slice(uint64(address), n) }
	target, source := onDevice, onDevice
	switch name {
	case "cuMemcpyHtoDAsync_v2":
		source = d.onHost
	case "cuMemcpyDtoHAsync_v2":
		target = d.onHost
	}
	toAddress, fromAddress := a[0], a[1]
	return func() error {
		to, toErr := target(toAddress, n)
		from, fromErr := source(fromAddress, n)
		if err := errors.Join(toErr, fromErr); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		copy(to, from)
		if name != "cuMemcpyDtoDAsync_v2" {
			invert(to)
		}
		return nil
	}, nil
}

func (d *Driver) onHost(address uintptr, n int) ([]byte, error) {
	for start, bytes := range d.pinned {
		if offset := address - uintptr(unsafe.Pointer(start)); offset < uintptr(len(bytes)) && n <= len(bytes)-int(offset) {
			return bytes[offset:][:n], nil
		}
	}
	return nil, errors.New("the host's bytes are not pinned")
}

func (d *Driver) newLaunch(a []uintptr) (work, error) {
	m, err := find[*module](d, a[0])
	if err != nil {
		return nil, err
	}
	l := &launch{module: m, grid: [3]int{int(a[1]), int(a[2]), int(a[3])}, threads: int(a[4]), sharedBytes: int(a[7])}
	switch {
	case min(l.grid[0], l.grid[1], l.grid[2]) < 1 || max(l.grid[1], l.grid[2]) > 65535:
		return nil, fmt.Errorf("a grid of %v", l.grid)
	case l.threads < 1 || l.threads > min(m.maxThreads, 1024) || l.threads%lanes != 0 || a[5] != 1 || a[6] != 1:
		return nil, fmt.Errorf("a group of %d by %d by %d threads", l.threads, a[5], a[6])
	case l.sharedBytes > m.sharedLimit:
		return nil, fmt.Errorf("%d bytes of shared memory, past the kernel's limit of %d", l.sharedBytes, m.sharedLimit)
	}
	for i, pointer := range unsafe.Slice(at[unsafe.Pointer](a[9]), len(m.params)) {
		switch {
		case pointer == nil:
			return nil, fmt.Errorf("no argument %d", i)
		case m.params[i].long:
			l.arguments = append(l.arguments, *(*uint64)(pointer))
		default:
			l.arguments = append(l.arguments, uint64(*(*uint32)(pointer)))
		}
	}
	return func() error {
		d.ran[m.text] = true
		return l.run(&d.memory)
	}, nil
}
