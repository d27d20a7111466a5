package cuda

import (
	"cmp"
	"runtime"
	"unsafe"

	"github.com/idem-llm/idem/internal/backend/gpu/device"
)

// queue is a stream.
type queue struct {
	device    *Device
	stream    uintptr
	err       error
	arguments [4]uintptr
}

// NewQueue implements device.Device.
func (d *Device) NewQueue() (device.Queue, error) {
	q := &queue{device: d}
	if err := d.call("cuStreamCreate", uintptr(unsafe.Pointer(&q.stream)), streamNonBlocking); err != nil {
		return nil, lostUnlessFull(err)
	}
	return q, nil
}

// call is Device.call without its allocation, for arguments that are not Go's memory.
func (q *queue) call(name string, args ...uintptr) error {
	return q.device.call(name, append(q.arguments[:0], args...)...)
}

func (q *queue) copy(name string, to, from uintptr, bytes int64) {
	if q.err == nil && bytes > 0 {
		q.err = q.call(name, to, from, uintptr(bytes), q.stream)
	}
}

// pinned returns the address of memory that is the driver's, and so does not move.
func pinned(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func (q *queue) Upload(to uint64, from []byte) {
	q.copy("cuMemcpyHtoDAsync_v2", uintptr(to), pinned(from), int64(len(from)))
}

func (q *queue) Download(to []byte, from uint64) {
	q.copy("cuMemcpyDtoHAsync_v2", pinned(to), uintptr(from), int64(len(to)))
}

func (q *queue) Copy(to, from uint64, bytes int64) {
	q.copy("cuMemcpyDtoDAsync_v2", uintptr(to), uintptr(from), bytes)
}

type graph struct {
	device *Device
	exec   uintptr
}

func (q *queue) Record(launches []device.Launch) (device.Graph, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d := q.device
	err := d.call("cuStreamBeginCapture_v2", q.stream, captureRelaxed)
	if err != nil {
		return nil, lostUnlessFull(err)
	}
	for i := 0; err == nil && i < len(launches); i++ {
		err = q.launch(&launches[i])
	}
	var captured uintptr
	err = cmp.Or(err, d.call("cuStreamEndCapture", q.stream, uintptr(unsafe.Pointer(&captured))))
	g := &graph{device: d}
	if err == nil {
		err = d.call("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&g.exec)), captured, 0)
	}
	if captured != 0 {
		_ = d.call("cuGraphDestroy", captured) // the instance does not need it
	}
	if err != nil {
		return nil, lostUnlessFull(err)
	}
	return g, nil
}

func (q *queue) launch(l *device.Launch) error {
	k, arguments := l.Kernel.(*kernel), make([]*uint64, len(l.Arguments)+1)
	for i := range l.Arguments {
		arguments[i] = &l.Arguments[i]
	}
	return q.device.call("cuLaunchKernel", k.function, uintptr(l.Grid[0]), uintptr(l.Grid[1]), uintptr(l.Grid[2]),
		uintptr(k.threads), 1, 1, uintptr(k.sharedBytes), q.stream, uintptr(unsafe.Pointer(&arguments[0])), 0)
}

func (g *graph) Close() { _ = g.device.call("cuGraphExecDestroy", g.exec) }

func (q *queue) Replay(g device.Graph) {
	if q.err == nil {
		q.err = q.call("cuGraphLaunch", g.(*graph).exec, q.stream)
	}
}

func (q *queue) Wait() error {
	err := cmp.Or(q.err, q.call("cuStreamSynchronize", q.stream))
	q.err = nil
	return lost(err)
}

func (q *queue) Close() { _ = q.device.call("cuStreamDestroy_v2", q.stream) }
