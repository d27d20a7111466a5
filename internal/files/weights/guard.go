package weights

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// Guard runs read, and turns a fault in a Mapping into an error. A file that is cut short while it is
// mapped would otherwise end the process. It covers only the calling goroutine.
func Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if fault, ok := cause.(interface{ Addr() uintptr }); ok {
			live.RLock()
			defer live.RUnlock()
			if m, _ := mappingAt(fault.Addr()); m != nil {
				err = fmt.Errorf("%s: the file was cut short while in use, or can no longer be read", m.file.Name())
				return
			}
		}
		if cause != nil {
			panic(cause)
		}
	}()
	return read()
}

// Parallel calls read under Guard for each number below n, on every core, and returns the first error.
func Parallel(n int, read func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		group.Go(func() error { return Guard(func() error { return read(i) }) })
	}
	return group.Wait()
}
