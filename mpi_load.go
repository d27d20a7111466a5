package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/backend/shard"
	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/engine/disk"
	"github.com/idem-llm/idem/internal/engine/tier"
)

// loadOrder is what rank 0 has decided about a model.
type loadOrder struct {
	Finish          bool // no model follows
	Drafter         string
	Limits          backend.Limits
	Chunk, Parallel int
	// These are set only where rank 0 departs from the options that it joined with.
	Threads int
	ISA     string
}

// rankReport is what a rank has opened.
type rankReport struct {
	Path, Fingerprint, StateFingerprint, ISA string
	Threads                                  int
	HasDisk                                  bool
}

// executor is the backend that the plan is measured and compiled on.
func (p *prepared) executor() backend.Backend {
	if job := p.opts.Job; job != nil {
		return shard.NewBackend(job.ranks, p.backend)
	}
	return p.backend
}

// lead has the other ranks open what rank 0 has prepared. They then wait for it to compile.
func (j *Job) lead(p *prepared) error {
	if j.Rank() > 0 {
		return fmt.Errorf("rank %d cannot load a model; it can only Follow", j.Rank())
	}
	order := loadOrder{Drafter: DraftNone, Limits: p.memory.Limits, Chunk: p.memory.Chunk, Parallel: p.memory.Parallel}
	if p.drafter != nil {
		order.Drafter = p.drafters.InUse[0]
	}
	if p.opts.Threads != cmp.Or(j.opts.Threads, j.threads) {
		order.Threads = p.opts.Threads
	}
	if p.opts.ISA != j.opts.ISA {
		order.ISA = p.opts.ISA
	}
	if err := j.ranks.Order(&order); err != nil {
		return err
	}
	reports, err := j.compare(p, nil)
	if err != nil {
		return err
	}
	for rank, r := range reports {
		p.opts.Logger.Info("rank", "number", rank, "host", j.hosts[rank], "isa", r.ISA, "threads", r.Threads)
		if !r.HasDisk && p.opts.CacheDisk > 0 {
			p.opts.Logger.Warn("the cache is kept in memory only, since a rank has no disk tier", "rank", rank)
			p.opts.CacheDisk = 0
		}
	}
	return nil
}

// compare fails on every rank unless all have prepared the same model.
func (j *Job) compare(p *prepared, failure error) ([]rankReport, error) {
	var own rankReport
	if failure == nil {
		own = rankReport{Path: p.path, ISA: p.backend.ISA(), Threads: p.backend.Threads(), HasDisk: p.opts.CacheDir != "" && p.opts.CacheDisk > 0}
		own.Fingerprint, own.StateFingerprint = p.fingerprints()
	}
	if err := j.ranks.Agree(failure); err != nil {
		return nil, err
	}
	reports, err := shard.Pool(j.ranks, own)
	for rank, r := range reports {
		switch first := reports[0]; {
		case err != nil:
		case r.Fingerprint != first.Fingerprint:
			err = fmt.Errorf("rank %d on %s has %s with the fingerprint %.16s, but rank 0 has %s with %.16s; "+
				"give every rank the same files, --quantize and --cache-type", rank, j.hosts[rank], r.Path, r.Fingerprint, first.Path, first.Fingerprint)
		case r.StateFingerprint != first.StateFingerprint:
			err = fmt.Errorf("rank %d on %s has a drafter with another fingerprint than rank 0's; give every rank the same --draft files",
				rank, j.hosts[rank])
		}
	}
	return reports, err
}

// Follow runs this rank's share of each model that rank 0 loads, until that closes the job. name is this
// host's copy, and loaded is called each time that it is ready. ctx bounds only downloads.
//
// A model that any rank cannot load is rank 0's error to report, so Follow fails only with the job.
func (j *Job) Follow(ctx context.Context, name string, loaded func(Info)) error {
	for {
		var order loadOrder
		if err := j.ranks.Order(&order); err != nil || order.Finish {
			return err
		}
		if err := j.follow(ctx, name, &order, loaded); err != nil {
			return err
		}
	}
}

func (j *Job) follow(ctx context.Context, name string, order *loadOrder, loaded func(Info)) (err error) {
	p, failure := prepare(ctx, name, j.obey(order))
	if failure == nil {
		defer func() { err = errors.Join(err, p.close()) }()
	}
	if _, refusal := j.compare(p, failure); refusal != nil {
		return j.ranks.Err()
	}
	program, refusal := p.executor().Compile(p.plan(), order.Limits)
	if refusal != nil {
		return j.ranks.Err()
	}
	fingerprint, _ := p.fingerprints()
	loaded(p.info(fingerprint))
	share := program.(*shard.Program)
	cache := disk.Options{Dir: p.opts.CacheDir, Capacity: p.opts.CacheDisk, FreeDisk: host.FreeDisk, Log: cmp.Or(j.opts.Logger, p.opts.Logger)}
	return share.Follow(func() { tier.Follow(share, cache) })
}

// obey returns this rank's options under an order.
func (j *Job) obey(order *loadOrder) Options {
	opts := j.opts
	opts.Job, opts.Logger = j, slog.New(slog.DiscardHandler) // rank 0 gives the same warnings
	opts.Context, opts.Chunk, opts.Parallel = max(order.Limits.Context, 2), order.Chunk, order.Parallel
	opts.Threads = cmp.Or(order.Threads, opts.Threads)
	if available, _ := cpu.ISAs(); slices.Contains(available, order.ISA) {
		opts.ISA = order.ISA
	}
	if !namesModel(order.Drafter) || !namesModel(opts.Draft) { // otherwise it names this host's copy
		opts.Draft = order.Drafter
	}
	return opts
}

func namesModel(draft string) bool {
	return !slices.Contains([]string{"", DraftAuto, DraftNone, DraftNgram, DraftMTP}, draft)
}
