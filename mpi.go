package idem

import (
	"context"
	"time"

	"github.com/idem-llm/idem/internal/assemble"
)

// DefaultMPITimeout suits JoinMPI.
const DefaultMPITimeout = 2 * time.Minute

// Job is this process's place among the ranks of an mpirun job. Rank 0 loads models, one at a time, with
// the Job in their Options. Every other rank calls Follow. All end with Close.
type Job struct{ ranks *assemble.Job }

// JoinMPI joins the job, once in a process, with the Options that this rank will use. It needs the build
// tag mpi. The job fails when a rank keeps another waiting in a pass for longer than timeout; 0 is no limit.
func JoinMPI(opts Options, timeout time.Duration) (*Job, error) {
	ranks, err := assemble.JoinMPI(Version(), opts.internal(), timeout)
	if err != nil {
		return nil, err
	}
	return &Job{ranks}, nil
}

// Follow runs this rank's share of each model that rank 0 loads, until that closes the job. name is this
// host's copy, and loaded is called each time that it is ready. ctx bounds only downloads.
//
// A model that any rank cannot load is rank 0's error to report, so Follow fails only with the job.
func (j *Job) Follow(ctx context.Context, name string, loaded func(Info)) error {
	return j.ranks.Follow(ctx, name, func(info assemble.Info) { loaded(publicInfo(&info)) })
}

// Rank is this process's number.
func (j *Job) Rank() int { return j.ranks.Rank() }

// Size is the number of ranks.
func (j *Job) Size() int { return j.ranks.Size() }

// Failed ends, with the cause, once a rank has failed or stopped answering. Every request then fails.
// The process must exit with an error, which makes mpirun end the others.
func (j *Job) Failed() context.Context { return j.ranks.Failed() }

// Close leaves the job, after the last model has been closed. On rank 0 it ends the others' Follow.
func (j *Job) Close() error { return j.ranks.Close() }

// Traffic counts passes, their collectives, and the bytes that those bring rank 0.
type Traffic struct {
	Passes      int64 `json:"passes"`
	Collectives int64 `json:"collectives"`
	Bytes       int64 `json:"bytes_received"`
}

// TakeTraffic returns the counts since it was last called.
func (j *Job) TakeTraffic() Traffic { return Traffic(j.ranks.TakeTraffic()) }
