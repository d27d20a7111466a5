// Package mem provides large zeroed regions outside the Go heap, which take memory only where they
// are touched and which the collector neither scans nor counts towards its next cycle.
package mem

import (
	"errors"
	"fmt"
	"unsafe"
)

const hugePage = 2 << 20

// Region is reserved address space, backed by huge pages where the system gives them.
type Region struct {
	Bytes []byte
	whole []byte
}

// Reserve returns a region of the given size.
func Reserve(size int) (*Region, error) {
	r, err := newRegion(size)
	if err != nil {
		return nil, err
	}
	if err := commit(r.whole); err != nil {
		return nil, errors.Join(shortage(size, err), r.Close())
	}
	return r, nil
}

func newRegion(size int) (*Region, error) {
	whole, err := reserve(size + hugePage)
	if err != nil {
		return nil, shortage(size, err)
	}
	return &Region{Bytes: whole[padding(whole, hugePage):][:size:size], whole: whole}, nil
}

func shortage(size int, cause error) error {
	return fmt.Errorf("cannot reserve %d MiB of memory: %w", (size+1<<20-1)>>20, cause)
}

func padding(b []byte, alignment int) int {
	return int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % uintptr(alignment))
}

// Close frees the region. A nil region is already free.
func (r *Region) Close() error {
	if r == nil || r.whole == nil {
		return nil
	}
	whole := r.whole
	*r = Region{}
	return free(whole)
}

// Bytes is the inverse of As.
func Bytes(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}

// As views suitably aligned bytes as numbers, or arrays of them.
func As[T any](b []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(zero)))
}
