package assemble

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
	OnGPU           bool
	Limits          backend.Limits
	Chunk, Parallel int
	// These are set only where rank 0 departs from the options that it joined with.
	Threads int
	ISA     string
}

// rankReport is what a rank has opened.
type rankReport struct {
	Path, Fingerprint, StateFingerprint, Device, ISA string
	Threads                                          int
	HasDisk                                          bool
}

// lead has the other ranks open what rank 0 has prepared. They then wait for it to compile.
func (j *Job) lead(m *Model) error {
	if j.Rank() > 0 {
		return fmt.Errorf("rank %d cannot load a model; it can only Follow", j.Rank())
	}
	order := loadOrder{Drafter: DraftNone, OnGPU: m.gpu != nil, Limits: m.memory.Limits, Chunk: m.memory.Chunk, Parallel: m.memory.Parallel}
	if m.drafter != nil {
		order.Drafter = m.drafters.InUse[0]
	}
	if m.opts.Threads != cmp.Or(j.opts.Threads, j.threads) {
		order.Threads = m.opts.Threads
	}
	if m.opts.ISA != j.opts.ISA {
		order.ISA = m.opts.ISA
	}
	if err := j.ranks.Order(&order); err != nil {
		return err
	}
	reports, err := j.compare(m, nil)
	if err != nil {
		return err
	}
	for rank, r := range reports {
		m.opts.Logger.Info("rank", "number", rank, "host", j.hosts[rank], "device", r.Device, "isa", r.ISA, "threads", r.Threads)
		if !r.HasDisk && m.opts.CacheDisk > 0 {
			m.opts.Logger.Warn("the cache is kept in memory only, since a rank has no disk tier", "rank", rank)
			m.opts.CacheDisk = 0
		}
	}
	return nil
}

// compare fails on every rank unless all have prepared the same model.
func (j *Job) compare(m *Model, failure error) ([]rankReport, error) {
	var own rankReport
	if failure == nil {
		own = rankReport{Path: m.path, Device: m.deviceName(), ISA: m.host.ISA(), Threads: m.host.Threads(), HasDisk: m.opts.CacheDir != "" && m.opts.CacheDisk > 0}
		own.Fingerprint, own.StateFingerprint = m.fingerprint(), m.stateFingerprint()
		failure = m.check()
	}
	if err := j.ranks.Agree(failure); err != nil {
		return nil, err
	}
	reports, err := shard.Exchange(j.ranks, own)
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

// Follow runs this rank's share of each model that rank 0 loads, until that closes the job.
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
	m, failure := open(ctx, name, j.obey(order))
	if failure == nil {
		defer func() { err = errors.Join(err, m.close()) }()
		failure = m.place(m.planDrafting)
	}
	if _, refusal := j.compare(m, failure); refusal != nil {
		return j.ranks.Err()
	}
	program, refusal := m.executor.Compile(m.plan(), order.Limits)
	if refusal != nil {
		return j.ranks.Err()
	}
	loaded(m.info())
	share := program.(*shard.Program)
	cache := disk.Options{Dir: m.opts.CacheDir, Capacity: m.opts.CacheDisk, FreeDisk: host.FreeDisk, Log: cmp.Or(j.opts.Logger, m.opts.Logger)}
	return share.Follow(func() { tier.Follow(share, cache) })
}

// obey returns this rank's options under an order.
func (j *Job) obey(order *loadOrder) Options {
	opts := j.opts
	opts.Job, opts.Logger = j, slog.New(slog.DiscardHandler) // rank 0 gives the same warnings
	opts.Context, opts.Chunk, opts.Parallel = max(order.Limits.Context, 2), order.Chunk, order.Parallel
	opts.Device, opts.Projector = DeviceCPU, ProjectorNone
	if order.OnGPU {
		opts.Device = j.gpu.id() // rank 0 has one only if all have
	}
	opts.Threads = cmp.Or(order.Threads, opts.Threads)
	if available, _ := cpu.ISAs(); slices.Contains(available, order.ISA) {
		opts.ISA = order.ISA
	}
	if !namesModel(order.Drafter) || !namesModel(opts.Draft) { // otherwise it names this host's copy
		opts.Draft = order.Drafter
	}
	return opts
}
