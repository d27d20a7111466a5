//go:build (amd64 || arm64) && !static && !cudasim

package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/idem-llm/idem/internal/backend/gpu/device"
	"github.com/idem-llm/idem/internal/base/quant"
)

// cublasRate times a product of two square BF16 matrices, in memory that has room for three.
func (r *report) cublasRate(d device.Device, address uint64) (float64, error) {
	const repeats, typeBF16, compute32F, transposed, anyAlgorithm = 20, 14, 68, 1, ^uintptr(0)
	library, err := purego.Dlopen("libcublas.so.13", purego.RTLD_NOW)
	if err != nil {
		library, err = purego.Dlopen("libcublas.so.12", purego.RTLD_NOW)
	}
	if err != nil {
		return 0, errors.New("libcublas.so.13 or .12 is not on LD_LIBRARY_PATH")
	}
	n := uintptr(8192 / r.scale)
	runtime.LockOSThread() // the upload leaves the device's context current on it
	defer runtime.UnlockOSThread()
	if err := uploadRandom(d, address, int(4*n*n)); err != nil {
		return 0, err
	}
	var handle uintptr
	if err := call(library, "cublasCreate_v2", uintptr(unsafe.Pointer(&handle))); err != nil {
		return 0, err
	}
	defer func() { _ = call(library, "cublasDestroy_v2", handle) }()
	one, zero, first, size := float32(1), float32(0), uintptr(address), 2*n*n
	took, err := r.median(func() (float64, error) {
		return seconds(func() (err error) {
			for range repeats {
				err = cmp.Or(err, call(library, "cublasGemmEx", handle, transposed, 0, n, n, n, uintptr(unsafe.Pointer(&one)),
					first, typeBF16, n, first+size, typeBF16, n, uintptr(unsafe.Pointer(&zero)), first+2*size, typeBF16, n, compute32F, anyAlgorithm))
			}
			var result uint16 // fetching it waits for the products
			return cmp.Or(err, call(library, "cublasGetVector", 1, 2, first+2*size, 1, uintptr(unsafe.Pointer(&result)), 1))
		})
	})
	return 2 * repeats * float64(n*n*n) / took, err
}

// uploadRandom fills in the operands, since a card multiplies zeros at a higher clock.
func uploadRandom(d device.Device, address uint64, bytes int) error {
	pinned, err := d.Pin(bytes)
	if err != nil {
		return err
	}
	defer d.Unpin(pinned)
	queue, err := d.NewQueue()
	if err != nil {
		return err
	}
	defer queue.Close()
	quant.Random(quant.BF16, pinned, 1, rand.NewPCG(1, 1))
	queue.Upload(address, pinned)
	return queue.Wait()
}

//go:uintptrescapes
func call(library uintptr, name string, args ...uintptr) error {
	function, err := purego.Dlsym(library, name)
	if err != nil {
		return err
	}
	if status, _, _ := purego.SyscallN(function, args...); uint32(status) != 0 {
		return fmt.Errorf("%s gives the status %d", name, uint32(status))
	}
	return nil
}
