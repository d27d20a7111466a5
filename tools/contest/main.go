// Command contest measures idem against llama.cpp-style engines on the same files and threads.
// The engines take turns within each round, so that a machine's moods fall on all alike.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/idem-llm/idem/internal/backend/cpu"
)

// The sizes of the measures.
const (
	promptTokens   = 512
	generateTokens = 128
	batchSequences = 8
	batchTokens    = 32
	depthTokens    = 16_000
)

type contest struct {
	engines        []engine // idem first
	isa            string
	threads        int
	rounds         int
	measures       []string
	stateDir       string
	results, chart string
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		log.Fatal("contest: ", err)
	}
}

func run(ctx context.Context, args []string) error {
	var c contest
	flags := pflag.NewFlagSet("contest [flags] MODEL.gguf...", pflag.ContinueOnError)
	binary := flags.String("idem", "idem", "the idem binary")
	peers := flags.StringArray("peer", nil, "`NAME=FOLDER[,SWITCH...]`: a folder with llama-bench, llama-batched-bench and llama-server,\n"+
		"built for --isa, and switches such as -rtr; repeat it for more peers or other switches")
	flags.StringVar(&c.isa, "isa", "auto", "idem's instruction set")
	flags.IntVar(&c.threads, "threads", 0, "threads of every engine (default: idem's)")
	flags.IntVar(&c.rounds, "rounds", 5, "rounds; 0 only fills the depth")
	flags.StringSliceVar(&c.measures, "measures", []string{"single", "batch"}, "any of single, batch and deep")
	flags.StringVar(&c.stateDir, "state", filepath.Join(os.TempDir(), "idem-contest"), "folder that keeps each engine's filled depth")
	flags.StringVar(&c.results, "results", "contest.json", "file that the samples are merged into")
	flags.StringVar(&c.chart, "chart", "contest.svg", "chart of all the results")
	trialNames := flags.StringSlice("trials", nil, "instead of the measures, any of "+strings.Join(slices.Sorted(maps.Keys(trials)), ", "))
	serveFlags := flags.StringArray("serve-flag", nil, "an argument for idem serve")
	if err := flags.Parse(args); err != nil {
		return err
	}
	chosen, err := cpu.New(cpu.Options{Threads: c.threads, ISA: c.isa})
	if err != nil {
		return err
	}
	c.isa, c.threads = chosen.ISA(), chosen.Threads()
	if c.isa == "purego" {
		return errors.New("the contest needs a SIMD instruction set")
	}
	c.engines = []engine{&idemEngine{&c, *binary, *serveFlags}}
	for _, spec := range *peers {
		name, rest, ok := strings.Cut(spec, "=")
		if !ok || name == ours {
			return fmt.Errorf("--peer %q is not NAME=FOLDER with a name of its own", spec)
		}
		fields := strings.Split(rest, ",")
		c.engines = append(c.engines, &peerEngine{&c, name, fields[0], fields[1:]})
	}
	for _, m := range c.measures {
		if !slices.Contains([]string{"single", "batch", "deep"}, m) {
			return fmt.Errorf("unknown measure %q: choose from single, batch and deep", m)
		}
	}
	if len(*trialNames) > 0 {
		return c.try(ctx, *trialNames, flags.Args())
	}
	return c.hold(ctx, flags.Args())
}

// hold measures each model, saving as it goes, and reports on everything in the results file.
func (c *contest) hold(ctx context.Context, models []string) error {
	all, err := loadResults(c.results)
	if err != nil {
		return err
	}
	for _, model := range models {
		measured, err := c.measure(ctx, model)
		if err != nil {
			return fmt.Errorf("%s: %w", model, err)
		}
		all.merge(measured)
		if err := all.save(c.results); err != nil {
			return err
		}
	}
	fmt.Print(all.table())
	return os.WriteFile(c.chart, []byte(all.chart()), 0o644)
}
