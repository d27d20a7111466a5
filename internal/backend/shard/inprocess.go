package shard

import (
	"context"
	"fmt"
	"slices"
)

// InProcess connects ranks that are goroutines, so that tests need no MPI.
func InProcess(ranks int) []Links {
	broken, breakAll := context.WithCancelCause(context.Background())
	connect := func() []Transport {
		pipes, ends := make([]chan []byte, ranks*ranks), make([]Transport, ranks)
		for i := range pipes {
			pipes[i] = make(chan []byte, 1)
		}
		for rank := range ends {
			ends[rank] = &inProcess{rank, ranks, pipes, broken, breakAll}
		}
		return ends
	}
	links, control, passes, disk := make([]Links, ranks), connect(), connect(), connect()
	for rank := range links {
		links[rank] = Links{control[rank], passes[rank], disk[rank]}
	}
	return links
}

type inProcess struct {
	rank, size int
	pipes      []chan []byte // [from][to]
	broken     context.Context
	breakAll   context.CancelCauseFunc
}

func (t *inProcess) Rank() int         { return t.rank }
func (t *inProcess) Size() int         { return t.size }
func (t *inProcess) Break(cause error) { t.breakAll(cause) }

func (t *inProcess) Broadcast(data []byte) error {
	sizes := make([]int, t.size)
	sizes[0] = len(data)
	return t.AllGather(data, sizes)
}

func (t *inProcess) AllGather(parts []byte, sizes []int) error { return t.gather(parts, sizes, t.size) }
func (t *inProcess) Gather(parts []byte, sizes []int) error    { return t.gather(parts, sizes, 1) }

// gather fills in the parts on the first few ranks.
func (t *inProcess) gather(parts []byte, sizes []int, receivers int) error {
	each := split(parts, sizes)
	for to := range receivers {
		select {
		case t.pipes[t.rank*t.size+to] <- slices.Clone(each[t.rank]):
		case <-t.broken.Done():
		}
	}
	for from := 0; from < t.size && t.rank < receivers; from++ {
		select {
		case part := <-t.pipes[from*t.size+t.rank]:
			copy(each[from], part)
			if len(part) != sizes[from] {
				t.Break(fmt.Errorf("rank %d sent %d bytes where rank %d expected %d", from, len(part), t.rank, sizes[from]))
			}
		case <-t.broken.Done():
		}
	}
	return context.Cause(t.broken)
}
