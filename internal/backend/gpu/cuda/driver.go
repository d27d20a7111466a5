// Package cuda runs kernels on NVIDIA's GPUs, through the driver's C interface and without cgo.
package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/idem-llm/idem/internal/backend"
)

// Library is the driver's functions, by the names that it exports.
type Library interface {
	// Call returns the function's CUresult.
	Call(name string, args ...uintptr) uint32
}

// ErrAbsent is a machine, or a build, that has no driver or no device.
var ErrAbsent = errors.New("no NVIDIA GPU")

// Constants of cuda.h.
const (
	errorOutOfMemory = 2
	errorStubLibrary = 34
	errorNoDevice    = 100

	attributeProcessors = 16
	attributeIntegrated = 18
	attributeMajor      = 75
	attributeMinor      = 76

	functionSharedBytes = 8
	jitErrorLog         = 5
	jitErrorLogSize     = 6
	streamNonBlocking   = 1
	captureRelaxed      = 2
)

// Driver is a started driver.
type Driver struct {
	library Library
	version string
}

// Start initialises a driver.
func Start(library Library) (*Driver, error) {
	d := &Driver{library: library}
	var version int32
	err := d.call("cuInit", 0)
	if err == nil {
		err = d.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version)))
	}
	d.version = fmt.Sprintf("CUDA %d.%d%s", version/1000, version%1000/10, release())
	return d, err
}

// call keeps on the heap, where it does not move, any Go memory whose address is converted in its arguments.
//
//go:uintptrescapes
func (d *Driver) call(name string, args ...uintptr) error {
	code := d.library.Call(name, args...)
	if code == 0 {
		return nil
	}
	err := fmt.Errorf("%s: %s (CUDA error %d)", name, d.explain(code), code)
	switch code {
	case errorOutOfMemory:
		return fmt.Errorf("%w on the device: %w", backend.ErrNoMemory, err)
	case errorStubLibrary, errorNoDevice:
		return fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	return err
}

func (d *Driver) explain(code uint32) string {
	var text *byte
	if d.raw("cuGetErrorString", uintptr(code), uintptr(unsafe.Pointer(&text))) != 0 || text == nil {
		return "unknown error"
	}
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}

//go:uintptrescapes
func (d *Driver) raw(name string, args ...uintptr) uint32 { return d.library.Call(name, args...) }

// call is Driver.call with the device's context current, which it is for one thread at a time.
//
//go:uintptrescapes
func (d *Device) call(name string, args ...uintptr) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.driver.call("cuCtxSetCurrent", d.context[:]...); err != nil {
		return err
	}
	return d.driver.call(name, args...)
}

// lost marks the failure of work that should not fail. Most such errors ruin the context, and the rest leave its state unknown.
func lost(err error) error {
	if err == nil || errors.Is(err, backend.ErrLost) {
		return err
	}
	return fmt.Errorf("%w: %s", backend.ErrLost, err.Error())
}

// lostUnlessFull is lost for a call that may also lack memory. The first call after a fault may be such a one.
func lostUnlessFull(err error) error {
	if errors.Is(err, backend.ErrNoMemory) {
		return err
	}
	return lost(err)
}
