package shard

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/backend"
)

// Program is a rank's share of a plan. On rank 0 it is a backend.Program, whose every call returns once
// all ranks have made it. Any error fails the job, since the others may be inside a pass.
//
// ReadState and WriteState reach only this rank's part; it is a backend.Spread, so that all are stored.
type Program struct {
	backend.Program // the local one
	job             *Job
	footprint       backend.Footprint
	state           []byte // describes this rank's part
	acks            []byte
	ackSizes        []int
	closed          bool
}

type action uint8

const (
	run action = iota
	keep
	reserve
	release
	summon
	closeProgram
)

// What a rank answers to an order.
const (
	ackDone byte = iota
	ackNoMemory
)

// order is one call of a program.
type order struct {
	Action action
	Batch  *backend.Batch
	Keep   []int
	Ref    backend.Ref
}

// Footprint is the most that any rank takes, so a budget that holds for it holds for each.
func (p *Program) Footprint() backend.Footprint { return p.footprint }

// Run implements backend.Program.
func (p *Program) Run(batch *backend.Batch, outputs *backend.Outputs) error {
	return p.lead(&order{Action: run, Batch: batch}, outputs)
}

// Keep implements backend.Program.
func (p *Program) Keep(rows []int) error { return p.lead(&order{Action: keep, Keep: rows}, nil) }

// Reserve implements backend.Program. It succeeds on every rank or on none.
func (p *Program) Reserve(ref backend.Ref) error {
	if err := p.lead(&order{Action: reserve, Ref: ref}, nil); err != nil {
		return err
	}
	rank := slices.Index(p.acks, ackNoMemory)
	if rank < 0 {
		return nil
	}
	p.Release(ref)
	return fmt.Errorf("rank %d: %w", rank, backend.ErrNoMemory)
}

// Release implements backend.Program.
func (p *Program) Release(ref backend.Ref) {
	_ = p.lead(&order{Action: release, Ref: ref}, nil) // the next pass reports it
}

func (p *Program) announce(o *order) error {
	if p.closed {
		return errors.New("the program is closed")
	}
	if err := p.job.Err(); err != nil {
		return err
	}
	return p.job.Fail(p.job.passes.pass(o))
}

func (p *Program) lead(o *order, outputs *backend.Outputs) error {
	if err := p.announce(o); err != nil {
		return err
	}
	return p.obey(o, outputs)
}

// obey ends in an acknowledgement, so that the disk tier never overtakes a rank that is still at work.
func (p *Program) obey(o *order, outputs *backend.Outputs) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // the engine would recover too, and go on out of step
			err = p.job.Fail(fmt.Errorf("internal error: %v", cause))
		}
	}()
	p.acks[p.job.Rank()] = ackDone
	switch o.Action {
	case run:
		p.job.traffic.passes.Add(1)
		err = p.Program.Run(o.Batch, outputs)
	case keep:
		err = p.Program.Keep(o.Keep)
	case reserve:
		err = p.Program.Reserve(o.Ref)
		if errors.Is(err, backend.ErrNoMemory) {
			p.acks[p.job.Rank()], err = ackNoMemory, nil
		}
	case release:
		p.Program.Release(o.Ref)
	}
	if err == nil {
		err = p.job.passes.Gather(p.acks, p.ackSizes)
	}
	return p.job.Fail(err)
}

// Close closes the program on every rank.
func (p *Program) Close() error {
	if p.closed {
		return nil
	}
	err := p.announce(&order{Action: closeProgram})
	p.closed = true
	p.job.running.Store(false)
	return errors.Join(err, p.Program.Close())
}

// Follow does what rank 0 does, until that closes the program. If it calls Summon, summoned runs on a
// goroutine of its own, and must end before rank 0 closes the program or once the job has failed.
func (p *Program) Follow(summoned func()) (err error) {
	var beside sync.WaitGroup
	defer func() {
		beside.Wait()
		err = errors.Join(err, p.Program.Close())
	}()
	var outputs backend.Outputs
	for err == nil {
		var o order
		err = p.job.Fail(p.job.passes.pass(&o))
		switch {
		case err != nil || o.Action == closeProgram:
			return err
		case o.Action == summon:
			beside.Go(summoned)
		default:
			err = p.obey(&o, &outputs)
		}
	}
	return err
}
