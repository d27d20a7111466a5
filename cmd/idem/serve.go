package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/server"
)

// farewellTime is for requests that were cut short to tell their clients so.
const farewellTime = time.Second

type serveFlags struct {
	engine engineFlags
	server server.Options
	host   string
	port   uint16
	drain  time.Duration
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:     "serve MODEL",
		Short:   "Serve a model over HTTP",
		Example: "  idem serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8080",
		Args:    modelArgs(0),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.serve(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.host, "host", "127.0.0.1", "address to listen on")
	flags.Uint16Var(&f.port, "port", 8080, "port to listen on; 0 picks a free one")
	flags.StringVar(&f.server.APIKey, "api-key", "", "`KEY` that clients must send (default: $IDEM_API_KEY)")
	flags.StringSliceVar(&f.server.AllowHosts, "allow-host", nil, "further host `NAMES` that clients may use for this server, or *")
	flags.StringSliceVar(&f.server.AllowOrigins, "allow-origin", nil, "`ORIGINS` of web pages that may call this server, or *")
	flags.IntVar(&f.engine.opts.Queue, "queue", engine.DefaultQueue, "most sequences that wait; further requests get 429")
	flags.DurationVar(&f.drain, "drain", 5*time.Second, "how long running requests may take to finish at a stop")
	f.engine.register(flags, engine.DefaultParallel, idem.DraftAuto)
	return f.engine.withMPI(cmd)
}

func (f *serveFlags) serve(cmd *cobra.Command, name string) error {
	if err := atLeast("queue", f.engine.opts.Queue, 1); err != nil {
		return err
	}
	// A script whose variable is unset must not start an open server.
	if cmd.Flags().Changed("api-key") && strings.TrimSpace(f.server.APIKey) == "" {
		return errors.New("--api-key is empty; give a key, or leave the flag out")
	}
	signal.Ignore(syscall.SIGPIPE) // Ctrl-C also ends a `tee` that reads the log, and the cache must still be saved
	ctx, log := cmd.Context(), newLogger(cmd.ErrOrStderr())
	// Listening comes first, so that a taken port fails at once and /health can tell of the loading.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(f.host, strconv.Itoa(int(f.port))))
	if err != nil {
		return fmt.Errorf("%w; choose another --host or --port", err)
	}
	f.server.APIKey = strings.TrimSpace(cmp.Or(f.server.APIKey, os.Getenv("IDEM_API_KEY"))) // as HTTP trims a header
	f.server.AllowHosts = append(f.server.AllowHosts, f.host)
	f.server.Logger = log
	srv := server.New(f.server)
	failed := make(chan error, 1)
	go func() { failed <- srv.Serve(listener) }()
	defer shutdown(ctx, srv, farewellTime)

	began := time.Now()
	model, err := f.engine.load(cmd, name)
	if err != nil {
		return err
	}
	if err := printInfo(cmd.ErrOrStderr(), model.Info()); err != nil {
		return errors.Join(err, model.Close())
	}
	srv.SetModel(model)
	log.Info("ready", "url", "http://"+listener.Addr().String(), "load_time", time.Since(began).Round(time.Millisecond))

	select {
	case err = <-failed:
	case <-ctx.Done():
		log.Info("stopping; a second signal exits at once", "drain", f.drain)
		shutdown(ctx, srv, 0) // takes no more requests
		// The cache comes first, since whoever sent the signal may not wait for the drain.
		if err = model.SaveCache(context.WithoutCancel(ctx)); err == nil {
			log.Info("saved the cache")
		}
		shutdown(ctx, srv, f.drain)
	}
	err = errors.Join(err, model.Close())
	log.Info("stopped", "cache_bytes_written", model.Stats().Disk.BytesWritten)
	return err
}

func shutdown(ctx context.Context, srv *server.Server, limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	_ = srv.Shutdown(ctx) // running out of time is the plan
}
