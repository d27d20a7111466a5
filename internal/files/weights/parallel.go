package weights

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/idem-llm/idem/internal/base/mem"
)

// Parallel calls read under mem.Guard for each number below n, on every core, and returns the first error.
func Parallel(n int, read func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		group.Go(func() error { return mem.Guard(func() error { return read(i) }) })
	}
	return group.Wait()
}
