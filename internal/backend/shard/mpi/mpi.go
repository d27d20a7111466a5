//go:build mpi

package mpi

// #cgo pkg-config: ompi-c
// #include "collectives.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"time"
	"unsafe"
)

// broken ends with the first failure of any transport. Like MPI itself, it is one for the process.
var broken, setBroken = context.WithCancelCause(context.Background())

// Init joins the job, once in a process, and returns a transport for each patience. They may be used at
// the same time. finish leaves the job, together with the other ranks. After a failure it does not, so
// that mpirun ends them when this process exits.
func Init(patiences ...Patience) (transports []Transport, finish func() error, err error) {
	results, finishing := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the thread that starts MPI must be the one that ends it
		var err error
		transports, err = start(patiences)
		results <- err
		if err == nil {
			<-finishing
			results <- describe(C.MPI_Finalize())
		}
	}()
	if err := <-results; err != nil {
		return nil, nil, err
	}
	return transports, func() error {
		if broken.Err() != nil {
			return nil
		}
		close(finishing)
		return <-results
	}, nil
}

func start(patiences []Patience) ([]Transport, error) {
	var safe C.int
	if err := describe(C.idem_init(&safe)); err != nil {
		return nil, err
	}
	if safe == 0 {
		return nil, errors.New("this MPI library cannot be called from several threads; use one with MPI_THREAD_MULTIPLE")
	}
	var transports []Transport
	for _, p := range patiences {
		link := &C.idem_link{broadcast_spin: C.int64_t(p.BroadcastSpin), gather_spin: C.int64_t(p.GatherSpin), limit: C.int64_t(p.Limit)}
		if err := describe(C.idem_open(link)); err != nil {
			return nil, err
		}
		transports = append(transports, &communicator{link, make([]C.int, link.size), make([]C.int, link.size)})
	}
	return transports, nil
}

func describe(result C.int) error {
	if result == C.MPI_SUCCESS {
		return nil
	}
	var text [C.MPI_MAX_ERROR_STRING]C.char
	var length C.int
	C.MPI_Error_string(result, &text[0], &length)
	return fmt.Errorf("MPI: %s", C.GoStringN(&text[0], length))
}

type communicator struct {
	link           *C.idem_link
	sizes, offsets []C.int
}

func (c *communicator) Rank() int { return int(c.link.rank) }
func (c *communicator) Size() int { return int(c.link.size) }

func (c *communicator) Break(cause error) {
	setBroken(cause)
	C.idem_break()
}

func (c *communicator) check(result C.int) error {
	switch result {
	case C.MPI_SUCCESS:
		return nil
	case C.IDEM_TIMED_OUT:
		c.Break(fmt.Errorf("another rank has not answered for %v; if it is only slow, raise --mpi-timeout", time.Duration(c.link.limit)))
	case C.IDEM_BROKEN:
		<-broken.Done() // whoever broke it is about to say why
	default:
		c.Break(describe(result))
	}
	return context.Cause(broken)
}

func (c *communicator) Broadcast(data []byte) error {
	return c.check(C.idem_broadcast(c.link, unsafe.Pointer(unsafe.SliceData(data)), C.int(len(data))))
}

func (c *communicator) AllGather(parts []byte, sizes []int) error { return c.gather(parts, sizes, 1) }
func (c *communicator) Gather(parts []byte, sizes []int) error    { return c.gather(parts, sizes, 0) }

func (c *communicator) gather(parts []byte, sizes []int, toAll C.int) error {
	if len(parts) > math.MaxInt32 {
		return fmt.Errorf("MPI cannot gather %d bytes at once; lower --chunk", len(parts))
	}
	offset := 0
	for rank, size := range sizes {
		c.sizes[rank], c.offsets[rank] = C.int(size), C.int(offset)
		offset += size
	}
	return c.check(C.idem_gather(c.link, unsafe.Pointer(unsafe.SliceData(parts)), &c.sizes[0], &c.offsets[0], toAll))
}
