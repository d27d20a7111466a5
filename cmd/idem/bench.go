package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/engine/disk"
)

// benchReport is what --json prints. Speeds are totals over all sequences, and medians over the runs.
type benchReport struct {
	Model       string `json:"model"`
	Fingerprint string `json:"fingerprint"`
	Device      string `json:"device"`
	ISA         string `json:"isa"`
	Threads     int    `json:"threads"`
	Ranks       int    `json:"ranks,omitempty"` // with --mpi; the other figures are then rank 0's
	Prompt      int    `json:"prompt"`
	Generate    int    `json:"generate"`
	Depth       int    `json:"depth"`
	Parallel    int    `json:"parallel"`
	Draft       string `json:"draft"`

	Prefill     float64   `json:"prefill_tokens_per_second"`
	Decode      float64   `json:"decode_tokens_per_second"`
	PrefillRuns []float64 `json:"prefill_runs"`
	DecodeRuns  []float64 `json:"decode_runs"`
	Drafted     int64     `json:"draft_n"` // in all runs together
	Accepted    int64     `json:"draft_n_accepted"`
	LoadSeconds float64   `json:"load_seconds"`
	PeakMemory  int64     `json:"peak_resident_bytes"`
	Weights     int64     `json:"weight_bytes"` // of the rank that has most

	PrefillTraffic idem.Traffic `json:"prefill_traffic,omitzero"` // of one run, with --mpi
	DecodeTraffic  idem.Traffic `json:"decode_traffic,omitzero"`
}

type benchFlags struct {
	engine                          engineFlags
	prompt, generate, depth, repeat int
	json                            bool
}

func newBench() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Measure prefill and decoding speed",
		Long: "Measure prefill and decoding speed on random tokens, each on its own and after --depth tokens.\n" +
			"--parallel sequences run at once. No timed token comes from the cache.",
		Args: modelArgs(0),
		RunE: func(cmd *cobra.Command, args []string) error { return f.bench(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.IntVar(&f.prompt, "prompt", 512, "tokens to prefill in each sequence; 0 skips that")
	flags.IntVar(&f.generate, "generate", 128, "tokens to decode in each sequence; 0 skips that")
	flags.IntVar(&f.depth, "depth", 0, "tokens already in each sequence")
	flags.IntVar(&f.repeat, "repeat", 3, "runs to take the median of")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	f.engine.register(flags, 1, idem.DraftNone)
	return f.engine.withMPI(cmd)
}

func (f *benchFlags) bench(cmd *cobra.Command, name string) (err error) {
	err = cmp.Or(atLeast("prompt", f.prompt, 0), atLeast("generate", f.generate, 0), atLeast("depth", f.depth, 0), atLeast("repeat", f.repeat, 1))
	if err != nil {
		return err
	}
	opts, err := f.engine.options(cmd)
	if err != nil {
		return err
	}
	if f.depth > 0 && opts.CacheDisk > 0 {
		// The depth is of no use to a later run, but the weights' hash is. Without a folder it is only slower.
		dir, _ := disk.DefaultDir()
		opts.CacheDir, opts.CacheDisk = cmp.Or(opts.CacheDir, dir), -1
	}
	began := time.Now()
	model, err := loadModel(cmd, name, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	info := model.Info()
	report := benchReport{
		Model: info.Name, Fingerprint: info.Fingerprint, Device: info.Device, ISA: info.ISA, Threads: info.Threads,
		Prompt: f.prompt, Generate: f.generate, Depth: f.depth, Parallel: f.engine.opts.Parallel, Draft: f.engine.opts.Draft,
		LoadSeconds: time.Since(began).Seconds(), Weights: info.Memory.Weights + info.Memory.Device.Weights,
	}
	if opts.Job != nil {
		report.Ranks = opts.Job.Size()
	}
	if need := f.depth + max(f.prompt, f.generate) + 1; need > info.Context {
		return fmt.Errorf("this run needs a context of %d tokens, but it holds %d; lower --depth, --prompt or --generate, or raise --context",
			need, info.Context)
	}
	if err := f.measure(cmd.Context(), model, &report); err != nil {
		return err
	}
	report.Prefill, report.Decode, report.PeakMemory = median(report.PrefillRuns), median(report.DecodeRuns), peakResident()
	stats := model.Stats()
	report.Drafted, report.Accepted = stats.DraftedTokens, stats.AcceptedTokens
	if f.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	}
	return report.print(cmd.OutOrStdout())
}

func (f *benchFlags) measure(ctx context.Context, model *idem.Model, report *benchReport) error {
	b := &bencher{model: model, random: rand.New(rand.NewPCG(1, 2)), sequences: 1}
	// The first run is not timed. It warms up, and leaves the depth in the cache for those that are.
	b.depth = b.tokens(f.depth)
	if _, _, err := b.run(ctx, 1, 1); err != nil {
		return err
	}
	b.sequences = report.Parallel
	takeTraffic := func() idem.Traffic { return idem.Traffic{} }
	if job := f.engine.opts.Job; job != nil {
		takeTraffic = job.TakeTraffic
	}
	timed := func(runs *[]float64, traffic *idem.Traffic, prompt, generate int) error {
		takeTraffic()
		speed, recomputed, err := b.run(ctx, prompt, generate)
		if err == nil && recomputed {
			err = errors.New("the cache could not hold --depth beside the timed tokens; raise --memory")
		}
		*runs, *traffic = append(*runs, speed), takeTraffic()
		return err
	}
	for range f.repeat {
		if f.prompt > 0 {
			if err := timed(&report.PrefillRuns, &report.PrefillTraffic, f.prompt, 1); err != nil {
				return err
			}
		}
		if f.generate > 0 {
			if err := timed(&report.DecodeRuns, &report.DecodeTraffic, 1, f.generate); err != nil {
				return err
			}
		}
	}
	return nil
}

type bencher struct {
	model     *idem.Model
	random    *rand.Rand
	depth     []int32
	sequences int
	started   int // sequences so far
}

func (b *bencher) tokens(n int) []int32 {
	tokens, vocabulary := make([]int32, n), b.model.Info().Vocabulary
	for i := range tokens {
		tokens[i] = int32(b.random.IntN(vocabulary))
	}
	return tokens
}

// run continues the depth by a fresh prompt in each sequence, and returns the rows computed in a second.
func (b *bencher) run(ctx context.Context, prompt, generate int) (speed float64, recomputed bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	prompts := make([][]int32, b.sequences)
	for i := range prompts {
		prompts[i] = slices.Concat(b.depth, b.tokens(prompt))
		// No two sequences start alike, so none finds more than the depth in the cache.
		prompts[i][len(b.depth)] = int32(b.started % b.model.Info().Vocabulary)
		b.started++
	}
	settings := idem.Settings{
		MaxTokens: generate, IgnoreEOS: true, NoCache: len(b.depth) == 0,
		Temperature: new(0.0), RepetitionPenalty: new(0.0), PresencePenalty: new(0.0), FrequencyPenalty: new(0.0),
	}
	began := time.Now()
	streams := make([]*idem.Stream, len(prompts))
	for i := range streams {
		streams[i], err = b.model.Generate(ctx, prompts[i], settings)
		if err != nil {
			return 0, false, err
		}
	}
	rows := 0
	for _, stream := range streams {
		reply, err := stream.Wait()
		if err != nil {
			return 0, false, err
		}
		// The last token that is drawn is never fed back.
		rows += reply.Usage.ComputedTokens + reply.Usage.GeneratedTokens - 1
		recomputed = recomputed || reply.Usage.ComputedTokens > prompt+1
	}
	return rate(rows, time.Since(began)), recomputed, nil
}

func (r *benchReport) print(out io.Writer) error {
	table := newTable(out)
	fmt.Fprintf(table, "model\t%s (%s, %d threads)\n", r.Model, r.ISA, r.Threads)
	if r.Device != idem.DeviceCPU {
		fmt.Fprintf(table, "device\t%s\n", r.Device)
	}
	if r.Ranks > 0 {
		fmt.Fprintf(table, "ranks\t%d, each with at most %s of weights\n", r.Ranks, host.Size(r.Weights))
	}
	speed := func(name string, tokens int, runs []float64, t idem.Traffic) {
		if len(runs) > 0 {
			fmt.Fprintf(table, "%s\t%.1f tokens/s (%.1f to %.1f; %d × %d tokens at depth %d)\n",
				name, median(runs), slices.Min(runs), slices.Max(runs), r.Parallel, tokens, r.Depth)
		}
		if t.Passes > 0 {
			fmt.Fprintf(table, "\t%d collectives a pass bring rank 0 %s\n", t.Collectives/t.Passes, host.Size(t.Bytes/t.Passes))
		}
	}
	speed("prefill", r.Prompt, r.PrefillRuns, r.PrefillTraffic)
	speed("decode", r.Generate, r.DecodeRuns, r.DecodeTraffic)
	if r.Draft != idem.DraftNone {
		fmt.Fprintf(table, "drafts\t%d of %d accepted (%s)\n", r.Accepted, r.Drafted, r.Draft)
	}
	fmt.Fprintf(table, "load time\t%.2f s\n", r.LoadSeconds)
	fmt.Fprintf(table, "peak memory\t%s\n", host.Size(r.PeakMemory))
	return table.Flush()
}

func rate(tokens int, took time.Duration) float64 {
	if took <= 0 {
		return 0
	}
	return float64(tokens) / took.Seconds()
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
