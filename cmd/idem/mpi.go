package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/audit/verify"
)

// withMPI lets a command that loads a model run as the ranks of a job.
func (f *engineFlags) withMPI(cmd *cobra.Command) *cobra.Command {
	enabled := cmd.Flags().Bool("mpi", false, "run as one rank of an mpirun job; rank 0 does the command, and the others hold shares of the model")
	timeout := cmd.Flags().Duration("mpi-timeout", idem.DefaultMPITimeout, "how long a rank may keep the others waiting in a pass; 0 is no limit")
	alone := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case !*enabled:
			return alone(cmd, args)
		case len(args) == 0:
			return usageError(cmd, errors.New("--mpi needs a MODEL"))
		case *timeout < 0:
			return fmt.Errorf("--mpi-timeout is %v, but cannot be negative", *timeout)
		}
		return f.runRank(cmd, args[0], *timeout, func() error { return alone(cmd, args) })
	}
	return cmd
}

func (f *engineFlags) runRank(cmd *cobra.Command, name string, timeout time.Duration, lead func() error) (err error) {
	if f.opts.Threads < 1 || f.opts.Threads > runtime.NumCPU() {
		assemble.Unbind()
	}
	opts, err := f.options(cmd)
	if err != nil {
		return err
	}
	if cmd.Name() == "verify" { // rank 0 makes its own; no rank may touch the user's disk tier
		opts.CacheDir, err = verify.TemporaryDir(opts.CacheDir)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(opts.CacheDir)) }()
	}
	job, err := idem.JoinMPI(opts, timeout)
	if err != nil {
		return err
	}
	if job.Rank() > 0 {
		// A signal does not stop it: rank 0 needs it to finish requests and to save the cache.
		err = job.Follow(cmd.Context(), name, tuneRuntime)
	} else {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		context.AfterFunc(job.Failed(), cancel)
		cmd.SetContext(ctx)
		f.opts.Job = job
		err = lead()
	}
	return cmp.Or(job.Close(), err)
}
