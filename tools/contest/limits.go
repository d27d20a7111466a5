package main

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/kernel"
	"github.com/idem-llm/idem/internal/mem"
	"github.com/idem-llm/idem/internal/model"
)

const (
	streamBytes  = 1 << 30 // far more than any cache holds
	peakProducts = 1 << 26 // in one call, which cannot be preempted
	peakTime     = 100 * time.Millisecond
)

// limits measures the machine, and knows what a model asks of it.
type limits struct {
	kernels *kernel.Set
	threads int
	stream  *mem.Region
	// For each token: the multiply-adds of the linear layers, of the head, and of attention for each
	// position that it sees.
	linear, head, attention float64
	memory                  backend.Footprint
}

func newLimits(isa string, threads int, path string) (*limits, error) {
	m, err := model.Open(path, model.Options{})
	if err != nil {
		return nil, err
	}
	defer m.Close()
	l := &limits{threads: threads}
	if l.kernels, err = kernel.Select(isa); err != nil {
		return nil, err
	}
	b, err := cpu.New(cpu.Options{})
	if err != nil {
		return nil, err
	}
	if l.memory, err = b.Measure(m.Plan, backend.Limits{Rows: 1, Logits: 1, Context: 1}); err != nil {
		return nil, err
	}
	l.count(m.Plan)
	if l.stream, err = mem.Reserve(streamBytes); err != nil {
		return nil, err
	}
	floats := mem.As[float32](l.stream.Bytes)
	for i := 0; i < len(floats); i += 512 {
		floats[i] = rand.Float32() // pages that differ, so that none is shared
	}
	return l, nil
}

func (l *limits) count(plan *backend.Plan) {
	products, picked := &l.linear, false
	l.memory.Weights = 0 // an untied embedding is not read
	for _, op := range plan.Ops {
		switch op := op.(type) {
		case backend.Pick:
			picked = true
		case backend.Linear:
			if picked {
				products = &l.head
			}
			*products += float64(op.Weight.Rows * op.Weight.Cols)
			l.memory.Weights += int64(op.Weight.Rows * op.Weight.Type.RowBytes(op.Weight.Cols))
		case backend.Attention:
			l.attention += float64(2 * op.Heads * op.HeadDim)
		}
	}
}

func (l *limits) close() { _ = l.stream.Close() } // the process is about to end anyway

// rate runs work on every thread and returns the sum of what each did in a second.
func (l *limits) rate(work func(thread int) float64) (total float64) {
	var threads sync.WaitGroup
	rates := make([]float64, l.threads)
	for i := range rates {
		threads.Go(func() {
			start := time.Now()
			rates[i] = work(i) / time.Since(start).Seconds()
		})
	}
	threads.Wait()
	for _, r := range rates {
		total += r
	}
	return total
}

func (l *limits) peak(multiply func(products int)) float64 {
	return l.rate(func(int) (done float64) {
		for start := time.Now(); time.Since(start) < peakTime; done += peakProducts {
			multiply(peakProducts)
		}
		return done
	})
}

func (l *limits) bandwidth() float64 {
	const piece, sweeps = 1 << 20, 4
	share := streamBytes / piece / l.threads
	return l.rate(func(thread int) float64 {
		for i := range sweeps * share {
			l.kernels.InverseLength(mem.As[float32](l.stream.Bytes[(thread*share+i%share)*piece:][:piece]), 1)
		}
		return float64(sweeps * share * piece)
	})
}

// record adds the machine's rates, as they are now, to a row, with the speed that they would allow:
// the lesser of what arithmetic and memory do.
func (l *limits) record(r *row) {
	int8Peak, floatPeak, bandwidth := l.peak(l.kernels.PeakInt8), l.peak(l.kernels.PeakFloat), l.bandwidth()
	rows, depth, products := 1.0, generateTokens/2.0, l.linear+l.head
	switch r.Measure {
	case prefill:
		rows, depth, products = promptTokens, promptTokens/2, l.linear
	case deepPrefill:
		rows, depth, products = promptTokens, depthTokens+promptTokens/2, l.linear
	case deepDecode:
		depth += depthTokens + promptTokens
	case batchDecode:
		rows, depth = batchSequences, batchTokens/2
	}
	computing := products/int8Peak + depth*l.attention/floatPeak
	reading := float64(l.memory.Weights) / rows / bandwidth
	if rows < promptTokens { // each decoding row reads a state of its own
		reading += (float64(l.memory.Slot) + depth*float64(l.memory.Page)/backend.PageTokens) / bandwidth
	}
	r.Int8Peak, r.FloatPeak = append(r.Int8Peak, int8Peak), append(r.FloatPeak, floatPeak)
	r.Bandwidth, r.Limit = append(r.Bandwidth, bandwidth), append(r.Limit, 1/max(computing, reading))
}
