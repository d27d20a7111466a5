package shard

import (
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

// Measure gives the most that any rank takes of each kind of memory. It asks no other rank.
func (b *Backend) Measure(plan *backend.Plan, limits backend.Limits) (most backend.Footprint, err error) {
	d, err := newDivision(plan, b.job.Size())
	for rank := 0; rank < b.job.Size() && err == nil; rank++ {
		var f backend.Footprint
		f, err = b.local.Measure(d.planFor(unconnected{rank: rank}), limits)
		most = backend.Footprint{
			Weights: max(most.Weights, f.Weights), Scratch: max(most.Scratch, f.Scratch), Experts: max(most.Experts, f.Experts),
			Page: max(most.Page, f.Page), Slot: max(most.Slot, f.Slot),
		}
	}
	return most, err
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
	if p.footprint, err = b.Measure(plan, limits); err != nil {
		return err
	}
	p.state = d.describeState(b.job.Rank())
	p.Program, err = b.local.Compile(d.planFor(b.job.traffic), limits)
	return err
}
