package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/backend/shard"
	"github.com/idem-llm/idem/internal/backend/shard/mpi"
	"github.com/idem-llm/idem/internal/engine"
)

// DefaultMPITimeout suits JoinMPI.
const DefaultMPITimeout = 2 * time.Minute

const (
	// idleSpin outlasts the gap between two passes, and is all that an idle rank burns.
	idleSpin = 20 * time.Millisecond
	// passSpin outlasts a gather of prefill over a slow link.
	passSpin = time.Second
)

// Job is this process's place among the ranks of an mpirun job. Rank 0 loads models, one at a time, with
// the Job in their Options. Every other rank calls Follow. All end with Close.
type Job struct {
	ranks   *shard.Job
	finish  func() error
	opts    Options // that it was joined with
	hosts   []string
	threads int   // this rank's part of the cores
	memory  int64 // the smallest budget of any rank
}

// JoinMPI joins the job, once in a process, with the Options that this rank will use. It needs the build
// tag mpi. The job fails when a rank keeps another waiting in a pass for longer than timeout; 0 is no limit.
func JoinMPI(opts Options, timeout time.Duration) (*Job, error) {
	passes := mpi.Patience{BroadcastSpin: idleSpin, GatherSpin: passSpin, Limit: timeout}
	t, finish, err := mpi.Init(mpi.Patience{}, passes, mpi.Patience{Limit: timeout})
	if err != nil {
		return nil, err
	}
	own := introduction{Version: Version(), Affinity: mpi.Affinity()}
	own.Host, _ = os.Hostname() // nameless hosts count as one
	j, err := join(shard.Links{Control: t[0], Passes: t[1], Disk: t[2]}, own, opts)
	if err != nil {
		return nil, errors.Join(err, finish())
	}
	j.finish = finish
	return j, nil
}

// introduction is the first thing that ranks exchange. Its fields must keep their meaning in every version.
type introduction struct{ Version, Host, Affinity string }

func join(links shard.Links, own introduction, opts Options) (*Job, error) {
	j := &Job{ranks: shard.NewJob(links), opts: opts, finish: func() error { return nil }}
	all, err := shard.Pool(j.ranks, own)
	if err != nil {
		return nil, err
	}
	onHost, onCores := 0, 0
	for rank, other := range all {
		if other.Version != all[0].Version {
			return nil, fmt.Errorf("rank %d on %s is idem %s, but rank 0 on %s is idem %s; install one version on every host",
				rank, other.Host, other.Version, all[0].Host, all[0].Version)
		}
		if j.hosts = append(j.hosts, other.Host); other.Host == own.Host {
			onHost++
		}
		if other == own {
			onCores++
		}
	}
	if err := j.ranks.Agree(j.divideHost(onHost, onCores)); err != nil {
		return nil, err
	}
	budgets, err := shard.Pool(j.ranks, j.memory)
	for _, budget := range budgets {
		j.memory = min(j.memory, budget)
	}
	return j, err
}

// divideHost gives this rank its defaults, where some share its host's memory and some its cores.
func (j *Job) divideHost(onHost, onCores int) error {
	alone, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	j.threads, j.memory = max(alone.Threads()/onCores, 1), j.opts.Memory
	if j.memory == 0 {
		j.memory, _, err = engine.DefaultBudget()
		j.memory /= int64(onHost)
	}
	return err
}

// Rank is this process's number.
func (j *Job) Rank() int { return j.ranks.Rank() }

// Size is the number of ranks.
func (j *Job) Size() int { return j.ranks.Size() }

// Failed ends, with the cause, once a rank has failed or stopped answering. Every request then fails.
// The process must exit with an error, which makes mpirun end the others.
func (j *Job) Failed() context.Context { return j.ranks.Failed() }

// Close leaves the job, after the last model has been closed. On rank 0 it ends the others' Follow.
func (j *Job) Close() error {
	var err error
	if j.Rank() == 0 {
		err = j.ranks.Order(&loadOrder{Finish: true})
	}
	return cmp.Or(j.ranks.Fail(err), j.finish())
}

// Traffic counts passes, their collectives, and the bytes that those bring rank 0.
type Traffic struct {
	Passes      int64 `json:"passes"`
	Collectives int64 `json:"collectives"`
	Bytes       int64 `json:"bytes_received"`
}

// TakeTraffic returns the counts since it was last called.
func (j *Job) TakeTraffic() Traffic { return Traffic(j.ranks.TakeTraffic()) }
