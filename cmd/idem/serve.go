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
	engine      engineFlags
	server      server.Options
	host        string
	port        uint16
	drain       time.Duration
	noKey       bool
	config      string
	unloadAfter time.Duration
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [MODEL...]",
		Short: "Serve models over HTTP",
		Long: "Serve models over HTTP. Any name in a request reaches a lone MODEL. With several, or with none, which offers\n" +
			"all that are downloaded, a request names its model, which is loaded when it is needed.",
		Example: "  idem serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8080",
		RunE:    f.serve,
		PreRun:  func(cmd *cobra.Command, _ []string) { cmd.Root().SetErr(&lossyLog{out: cmd.ErrOrStderr()}) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.host, "host", "127.0.0.1", "address to listen on")
	flags.Uint16Var(&f.port, "port", 8080, "port to listen on; 0 picks a free one")
	flags.StringVar(&f.server.APIKey, "api-key", "", "`KEY` that clients must send (default: $IDEM_API_KEY)")
	flags.BoolVar(&f.noKey, "no-api-key", false, "listen beyond loopback without a key, though any client can then read cached prompts")
	flags.StringSliceVar(&f.server.AllowHosts, "allow-host", nil, "further host `NAMES` that clients may use for this server, or *")
	flags.StringSliceVar(&f.server.AllowOrigins, "allow-origin", nil, "`ORIGINS` of web pages that may call this server, or *")
	flags.IntVar(&f.engine.opts.Queue, "queue", engine.DefaultQueue, "most sequences that wait; further requests get 429")
	flags.DurationVar(&f.drain, "drain", 5*time.Second, "how long running requests may take to finish at a stop")
	flags.DurationVar(&f.unloadAfter, "unload-after", 0, "unload a model that is idle for so long; 0 is never (default: never with one MODEL, else 10m)")
	flags.StringVar(&f.config, "config", "", "TOML `FILE` of settings for each model")
	f.engine.registerServed(flags)
	return f.engine.withMPI(cmd)
}

func (f *serveFlags) serve(cmd *cobra.Command, args []string) error {
	if err := atLeast("queue", f.engine.opts.Queue, 1); err != nil {
		return err
	}
	address, err := f.address(cmd)
	if err != nil {
		return err
	}
	if len(args) != 1 && !cmd.Flags().Changed("unload-after") {
		f.unloadAfter = defaultUnloadAfter
	}
	models, err := f.chooseModels(cmd, args)
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // Ctrl-C also ends a `tee` that reads the log, and the cache must still be saved
	ctx, log := cmd.Context(), newLogger(cmd.ErrOrStderr())
	// Listening comes first, so that a taken port fails at once and /health can tell of the loading.
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another --host or --port", err)
	}
	f.server.AllowHosts = append(f.server.AllowHosts, f.host)
	f.server.Logger, f.server.AnyModelName = log, len(args) == 1
	srv := server.New(f.server)
	failed := make(chan error, 1)
	go func() { failed <- srv.Serve(listener) }()
	defer shutdown(ctx, srv, farewellTime)

	began, heap := time.Now(), newHeapLimit()
	defer heap.restore()
	var served service
	broken := context.WithoutCancel(ctx) // a catalog loads a model that has failed again
	if len(args) == 1 && f.unloadAfter == 0 {
		served, broken, err = offerOne(cmd, srv, models[0], heap)
	} else {
		served, err = f.offerCatalog(cmd, srv, models, heap)
	}
	if err != nil {
		return err
	}
	log.Info("ready", "url", "http://"+listener.Addr().String(), "load_time", time.Since(began).Round(time.Millisecond))

	select {
	case err = <-failed:
	case <-broken.Done():
		err = context.Cause(broken)
	case <-ctx.Done():
		log.Info("stopping; a second signal exits at once", "drain", f.drain)
		shutdown(ctx, srv, 0) // takes no more requests
		// The cache comes first, since whoever sent the signal may not wait for the drain.
		err = served.SaveCache(context.WithoutCancel(ctx))
		if err == nil {
			log.Info("saved the cache")
		}
		shutdown(ctx, srv, f.drain)
	}
	err = errors.Join(err, served.Close())
	var figures []any
	if model, ok := served.(*idem.Model); ok {
		figures = []any{"cache_bytes_written", model.Stats().Disk.BytesWritten}
	}
	log.Info("stopped", figures...)
	return err
}

// address settles the key, and returns where to listen if that is safe.
func (f *serveFlags) address(cmd *cobra.Command) (*net.TCPAddr, error) {
	// A script whose variable is unset must not start an open server.
	if cmd.Flags().Changed("api-key") && strings.TrimSpace(f.server.APIKey) == "" {
		return nil, errors.New("--api-key is empty; give a key, or leave the flag out")
	}
	f.server.APIKey = strings.TrimSpace(cmp.Or(f.server.APIKey, os.Getenv("IDEM_API_KEY"))) // as HTTP trims a header
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(f.host, strconv.Itoa(int(f.port))))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --host", err)
	}
	// cached_tokens tells whether a guess continues a cached prompt, and so spells it out token by token.
	if !address.IP.IsLoopback() && f.server.APIKey == "" && !f.noKey {
		return nil, fmt.Errorf("--host %q is open to other machines, whose users could read cached prompts; "+
			"set a key with --api-key or IDEM_API_KEY, or accept that with --no-api-key", f.host)
	}
	return address, nil
}

func shutdown(ctx context.Context, srv *server.Server, limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	_ = srv.Shutdown(ctx) // running out of time is the plan
}
