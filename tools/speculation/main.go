// Command speculation measures what drafting costs and gains on one model. Whatever is compared takes
// turns within each round, so that a machine's moods fall on all alike, and medians are reported.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"text/tabwriter"

	"github.com/spf13/pflag"

	"github.com/idem-llm/idem"
)

type bench struct {
	model, peerURL string
	opts           idem.Options
	rounds, depth  int
	out            *tabwriter.Writer
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		log.Fatal("speculation: ", err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	b := bench{out: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	flags := pflag.NewFlagSet("speculation [flags] MODEL", pflag.ContinueOnError)
	flags.StringVar(&b.opts.Draft, "draft", idem.DraftAuto, "what is compared with none")
	flags.StringVar(&b.opts.ISA, "isa", "auto", "instruction set")
	flags.IntVar(&b.opts.Threads, "threads", 0, "compute threads (default: one for each physical core)")
	flags.IntVar(&b.rounds, "rounds", 7, "rounds")
	flags.IntVar(&b.depth, "depth", 16_000, "tokens before the sampled turn; 0 skips it")
	flags.StringVar(&b.peerURL, "peer-url", "", "`URL` of an OpenAI-compatible server that has the same model")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 1 || b.rounds < 1 || b.depth < 0 {
		return errors.New("name one GGUF file or model folder, at least one round and no negative depth; see --help")
	}
	b.model = flags.Arg(0)
	if err := b.passes(); err != nil {
		return err
	}
	return b.answers(ctx)
}

// spread words the median of some values, and their range.
func spread(format string, values []float64) string {
	sorted := slices.Sorted(slices.Values(values))
	median := (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	return fmt.Sprintf(format+" ("+format+" to "+format+")", median, sorted[0], sorted[len(sorted)-1])
}

// ratios divides each round's value by the base of the same round.
func ratios(values, bases []float64) []float64 {
	result := make([]float64, len(values))
	for i := range result {
		result[i] = values[i] / bases[i]
	}
	return result
}
