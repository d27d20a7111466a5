package main

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/mem"
	"github.com/idem-llm/idem/internal/model"
)

// probe measures how fast the threads read memory.
type probe struct {
	kernels *kernel.Set
	shares  [][]float32 // together far more than any cache holds
}

func newProbe(threads int) (*probe, error) {
	kernels, err := kernel.Select("auto")
	if err != nil {
		return nil, err
	}
	region, err := mem.Reserve(1 << 30)
	if err != nil {
		return nil, err
	}
	floats := mem.As[float32](region.Bytes)
	for i := 0; i < len(floats); i += 512 {
		floats[i] = rand.Float32() // pages that differ, so that none is shared
	}
	p, size := &probe{kernels: kernels}, len(floats)/threads
	for i := range threads {
		p.shares = append(p.shares, floats[i*size:][:size])
	}
	return p, nil
}

// bandwidth is the best of a few sweeps, in bytes a second.
func (p *probe) bandwidth() (best float64) {
	for range 5 {
		var threads sync.WaitGroup
		start := time.Now()
		for _, share := range p.shares {
			threads.Go(func() { p.kernels.InverseLength(share, 1) })
		}
		threads.Wait()
		best = max(best, float64(4*len(p.shares)*len(p.shares[0]))/time.Since(start).Seconds())
	}
	return best
}

// productBytes is the size in the file of the matrices that every token passes through.
func productBytes(path string) (total float64, err error) {
	m, err := model.Open(path, model.Options{})
	if err != nil {
		return 0, err
	}
	for _, op := range m.Plan.Ops {
		if op, ok := op.(backend.Linear); ok {
			total += float64(op.Weight.Rows * op.Weight.Stored.RowBytes(op.Weight.Cols))
		}
	}
	return total, m.Close()
}
