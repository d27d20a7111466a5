package shard

import (
	"cmp"
	"errors"

	"github.com/idem-llm/idem/internal/backend"
)

// Backend implements backend.Backend for a job. All ranks call Compile together, with equal plans and limits.
type Backend struct {
	job   *Job
	local backend.Backend
}

// NewBackend returns a backend that runs this rank's shares on a local one.
func NewBackend(job *Job, local backend.Backend) *Backend { return &Backend{job, local} }

// Capabilities are the local backend's for this rank's share.
func (b *Backend) Capabilities(plan *backend.Plan) backend.Capabilities {
	d, err := newDivision(plan, b.job.Size())
	if err != nil {
		return b.local.Capabilities(plan) // Measure reports it
	}
	return b.local.Capabilities(d.planFor(unconnected{rank: b.job.Rank()}))
}

// Measure gives the most that any rank takes of each kind of memory, if its backend is like this one's.
// It asks no other rank.
func (b *Backend) Measure(plan *backend.Plan, limits backend.Limits) (most backend.Footprint, err error) {
	d, err := newDivision(plan, b.job.Size())
	for rank := 0; rank < b.job.Size() && err == nil; rank++ {
		var f backend.Footprint
		f, err = b.local.Measure(d.planFor(unconnected{rank: rank}), limits)
		most = backend.Footprint{
			Host: larger(most.Host, f.Host), Device: larger(most.Device, f.Device), DeviceBudget: f.DeviceBudget,
			Placement: cmp.Or(most.Placement, f.Placement), Page: max(most.Page, f.Page), Slot: max(most.Slot, f.Slot),
		}
	}
	return most, err
}

func larger(a, b backend.Memory) backend.Memory {
	return backend.Memory{
		Weights: max(a.Weights, b.Weights), Scratch: max(a.Scratch, b.Scratch), Experts: max(a.Experts, b.Experts),
		Page: max(a.Page, b.Page), Slot: max(a.Slot, b.Slot),
	}
}

// unconnected stands for a rank in a plan that is never run.
type unconnected struct {
	backend.Peers
	rank int
}

func (u unconnected) Rank() int { return u.rank }

// Compile returns a *Program, or fails on every rank. Rank 0 runs it while the others Follow.
func (b *Backend) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	p := &Program{job: b.job, acks: make([]byte, b.job.Size()), ackSizes: make([]int, b.job.Size())}
	for rank := range p.ackSizes {
		p.ackSizes[rank] = 1
	}
	err := b.job.Agree(b.compile(p, plan, limits))
	if err == nil {
		b.job.running.Store(b.job.Rank() == 0)
		return p, nil
	}
	if p.Program != nil {
		err = errors.Join(err, p.Program.Close())
	}
	return nil, err
}

func (b *Backend) compile(p *Program, plan *backend.Plan, limits backend.Limits) error {
	d, err := newDivision(plan, b.job.Size())
	if err != nil {
		return err
	}
	p.footprint, err = b.Measure(plan, limits)
	if err != nil {
		return err
	}
	p.state = d.describeState(b.job.Rank())
	p.Program, err = b.local.Compile(d.planFor(b.job.traffic), limits)
	return err
}
