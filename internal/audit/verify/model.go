package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/audit/client"
	"github.com/idem-llm/idem/server"
)

const (
	// oddChunk is a prime, so that chunks end at every place in a tile and a page.
	oddChunk = 13
	// leastParallel makes sure that the concurrent arm shares passes.
	leastParallel = 4
)

// modelArm is an arm with a server of its own.
type modelArm struct {
	arm
	disk   bool                // uses the run's disk tier
	change func(*idem.Options) // from the user's options; may be nil
}

var coldArm = modelArm{arm: arm{name: "cold", cache: cacheOff}, change: func(o *idem.Options) { o.Draft = idem.DraftNone }}

// modelArms lists what follows the cold arm, which ran with base and showed info.
func modelArms(base idem.Options, info idem.Info) []modelArm {
	chunk, threads := oddChunk, info.Threads-1
	if base.Chunk == chunk {
		chunk--
	}
	if threads == 0 {
		threads = 2
	}
	arms := []modelArm{
		{arm: arm{name: "warm", cache: cacheNeeded}, disk: true},
		{arm: arm{name: "restarted", cache: cacheRestored}, disk: true},
		{arm: arm{name: "concurrent", concurrent: true}, change: func(o *idem.Options) { o.Parallel = max(o.Parallel, leastParallel) }},
		{arm: arm{name: fmt.Sprint("chunk ", chunk)}, change: func(o *idem.Options) { o.Chunk = chunk }},
		{arm: arm{name: fmt.Sprint("threads ", threads)}, change: func(o *idem.Options) { o.Threads = threads }},
	}
	if info.Device != idem.DeviceCPU {
		arms = append(arms, modelArm{arm: arm{name: "device cpu"}, change: func(o *idem.Options) { o.Device = idem.DeviceCPU }})
	}
	available, _ := assemble.ISAs()
	for _, isa := range slices.Backward(available) {
		if isa != info.ISA {
			arms = append(arms, modelArm{arm: arm{name: "isa " + isa, slow: isa == "purego"}, change: func(o *idem.Options) {
				o.Device, o.ISA = idem.DeviceCPU, isa
			}})
		}
	}
	return arms
}

// Model judges this engine on a model, which it loads afresh for each arm. The disk tier is a temporary
// folder, made inside base.CacheDir if that is set.
func Model(ctx context.Context, load func(idem.Options) (*idem.Model, error), base idem.Options, opts Options) (_ *Report, err error) {
	base.CacheDir, err = TemporaryDir(base.CacheDir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(base.CacheDir)) }()
	if base.Logger != nil {
		base.Logger = slog.New(onceHandler{base.Logger.Handler(), new(sync.Map)})
	}

	s := newSession(opts)
	run := func(a modelArm) (idem.Info, error) {
		options := base
		if !a.disk {
			options.CacheDisk = -1
		}
		if a.change != nil {
			a.change(&options)
		}
		model, err := load(options)
		if err != nil {
			return idem.Info{}, err
		}
		return model.Info(), errors.Join(s.serve(ctx, model, a.arm), model.Close())
	}
	info, err := run(coldArm)
	if err != nil {
		return nil, err
	}
	// Every arm must run where the cold one did, and fail rather than fall back to the CPU.
	base.Device, _, _ = strings.Cut(info.Device, " ")
	s.report.Subject = fmt.Sprintf("%s (isa %s, threads %d)", info.Name, info.ISA, info.Threads)
	if base.Device != idem.DeviceCPU {
		s.report.Subject = fmt.Sprintf("%s (%s)", info.Name, info.Device)
	}
	var drafters []string
	for _, a := range modelArms(base, info) {
		loaded, err := run(a)
		if err != nil {
			return nil, err
		}
		if a.disk { // unlike the cold arm, it had the user's choice of drafter, so it lists that too
			drafters = loaded.Drafters.Usable
		}
	}
	for _, drafter := range drafters {
		a := modelArm{arm: arm{name: "draft " + drafter, drafts: true}, change: func(o *idem.Options) { o.Draft = drafter }}
		if _, err := run(a); err != nil {
			return nil, err
		}
	}
	if base.Job != nil {
		s.note("The batch check was left out, since it runs the whole model in one process.")
	} else {
		s.report.Batch, err = checkModelBatch(ctx, info.Path, base)
		if err != nil {
			return nil, fmt.Errorf("batch check: %w", err)
		}
	}
	if _, missing := assemble.ISAs(); len(missing) > 0 {
		s.note("Not tested, since this CPU lacks them: %s.", strings.Join(missing, ", "))
	}
	return &s.report, nil
}

// serve runs an arm through the real server, on a loopback port whose key nobody else has.
func (s *session) serve(ctx context.Context, model *idem.Model, a arm) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	key := rand.Text()
	srv := server.New(server.Options{APIKey: key})
	srv.SetModel(model)
	served := make(chan error, 1)
	go func() { served <- srv.Serve(listener) }()
	c, err := client.Connect(ctx, "http://"+listener.Addr().String(), key, "")
	if err == nil {
		err = s.run(ctx, c, a)
	}
	return errors.Join(err, srv.Shutdown(context.WithoutCancel(ctx)), <-served)
}

// TemporaryDir makes a folder for a disk tier, inside parent unless that is empty.
func TemporaryDir(parent string) (dir string, err error) {
	if parent != "" {
		err = os.MkdirAll(parent, 0o700)
	}
	if err == nil {
		dir, err = os.MkdirTemp(parent, "idem-verify-")
	}
	if err != nil {
		return "", fmt.Errorf("%w; name another folder with --cache-dir", err)
	}
	return dir, nil
}
