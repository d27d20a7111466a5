// Package shard runs one plan on several ranks, with the bits of a single process.
//
// Each rank compiles its own share of the plan for a local backend. Products are divided by output,
// attention and recurrent state by head, and experts by number. Results are then gathered, so no sum is
// ever split. Rank 0 has the engine; the others follow its orders.
package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/idem-llm/idem/internal/backend"
)

// Job is one rank's end of a job.
type Job struct {
	control, passes, disk *orders
	traffic               *counter
	running               atomic.Bool // rank 0 has a program open, and the others listen to that
	failed                context.Context
	setFailed             context.CancelCauseFunc
}

// NewJob takes over a rank's links.
func NewJob(links Links) *Job {
	j := &Job{control: newOrders(links.Control), disk: newOrders(links.Disk), traffic: &counter{Transport: links.Passes}}
	j.passes = newOrders(j.traffic)
	j.failed, j.setFailed = context.WithCancelCause(context.Background())
	return j
}

// Rank is this rank's number.
func (j *Job) Rank() int { return j.control.Rank() }

// Size is the number of ranks.
func (j *Job) Size() int { return j.control.Size() }

// Failed ends, with the cause, once the ranks are out of step. The process must then exit.
func (j *Job) Failed() context.Context { return j.failed }

// Err is the cause of Failed, or nil.
func (j *Job) Err() error { return context.Cause(j.failed) }

// Fail fails the job, unless err is nil. It returns the first error that has.
func (j *Job) Fail(err error) error {
	if err != nil {
		j.setFailed(lostError{fmt.Errorf("the job has failed on rank %d: %w", j.Rank(), err)})
		j.control.Break(j.Err())
	}
	return j.Err()
}

// lostError is backend.ErrLost in words that say more.
type lostError struct{ error }

func (e lostError) Unwrap() []error { return []error{e.error, backend.ErrLost} }

// Order sends what order points to from rank 0, and on the others waits for it. Like Exchange, it is for
// the times when no program is open.
func (j *Job) Order(order any) error {
	if j.running.Load() {
		return errors.New("the job's last model is still open; close it first")
	}
	return j.Fail(j.control.pass(order))
}

// Exchange gives every rank the value of each.
func Exchange[T any](j *Job, own T) ([]T, error) {
	all, err := allGatherValues(j.control, own)
	return all, j.Fail(err)
}

// Agree returns, on every rank, the first error that any of them had. The job goes on.
func (j *Job) Agree(own error) error {
	var text string
	if own != nil {
		text = own.Error()
	}
	texts, err := Exchange(j, text)
	if err != nil || own != nil && j.Rank() == 0 {
		return cmp.Or(err, own)
	}
	for rank, text := range texts {
		if text != "" {
			return fmt.Errorf("rank %d: %s", rank, text)
		}
	}
	return nil
}
