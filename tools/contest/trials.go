package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/idem-llm/idem/internal/audit/client"
)

// trial times what a client waits for, and prints a table row for each comparison that it makes.
type trial struct {
	*contest
	ctx   context.Context
	model string
}

var trials = map[string]func(trial) error{
	"cache-cost": trial.cacheCost,
	"repeat":     trial.repeat,
	"streams":    trial.streams,
	"start":      trial.start,
	"serve":      trial.serve,
	"overhead":   trial.overhead,
	"scaling":    trial.scaling,
}

func (c *contest) try(ctx context.Context, names, models []string) error {
	for _, name := range names {
		if trials[name] == nil {
			return fmt.Errorf("unknown trial %q", name)
		}
		if name == "start" && len(c.engines) == 1 {
			return errors.New("the trial start needs a --peer")
		}
	}
	fmt.Println("| Model | Comparison | First | Second | Ratio |\n| --- | --- | --- | --- | --- |")
	for _, model := range models {
		for _, name := range names {
			if err := trials[name](trial{c, ctx, model}); err != nil {
				return fmt.Errorf("%s, %s: %w", model, name, err)
			}
		}
	}
	return nil
}

func (t trial) idem() *idemEngine { return t.engines[0].(*idemEngine) }

// sampler takes one sample.
type sampler func() (float64, error)

// compare samples two samplers in turn, each going first in every other round.
func (t trial) compare(title string, first, second sampler) error {
	var samples [2][]float64
	var ratios []float64
	for round := range max(t.rounds, 1) {
		for turn := range 2 {
			which := (round + turn) % 2
			value, err := []sampler{first, second}[which]()
			if err != nil {
				return err
			}
			samples[which] = append(samples[which], value)
		}
		ratios = append(ratios, samples[0][round]/samples[1][round])
	}
	fmt.Printf("| %s | %s | %s | %s | %s |\n", strings.TrimSuffix(filepath.Base(t.model), ".gguf"), title,
		spread(samples[0], "%.1f", 1), spread(samples[1], "%.1f", 1), spread(ratios, "%.3f", 1))
	return nil
}

func milliseconds(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return time.Since(start).Seconds() * 1000, err
}

func (t trial) timeRequest(s *server, r request) (float64, error) {
	return milliseconds(func() error {
		_, err := s.complete(t.ctx, r)
		return err
	})
}

func (t trial) with(e engine, context, parallel int, use func(*server) error) error {
	s, err := e.serve(t.ctx, t.model, context, parallel)
	if err != nil {
		return err
	}
	defer s.stop()
	return use(s)
}

func (t trial) cacheCost() error {
	const length = 2048
	return t.with(t.idem(), 2*length, 1, func(s *server) error {
		cold := func(cached bool) sampler {
			return func() (float64, error) {
				r := greedy(fresh(length), 1)
				r["cache_prompt"] = cached
				return t.timeRequest(s, r)
			}
		}
		return t.compare("2,048 cold tokens, ms: cache on; off", cold(true), cold(false))
	})
}

// repeat computes the cold prompt only once, since that takes long and varies little next to the gain.
func (t trial) repeat() error {
	const length = 8000
	r := greedy(fresh(length), 1)
	for _, e := range t.engines {
		var cold float64
		var wasCold sampler = func() (float64, error) { return cold, nil }
		err := t.with(e, length+256, 1, func(s *server) (err error) {
			cold, err = t.timeRequest(s, r)
			if err != nil {
				return err
			}
			return t.compare(e.name()+", first token of 8,000, ms: cold; repeated", wasCold, func() (float64, error) { return t.timeRequest(s, r) })
		})
		if err == nil && e.name() == ours { // the peers keep nothing unless they are asked to
			err = t.compare(e.name()+", first token of 8,000, ms: cold; after a restart", wasCold, func() (took float64, err error) {
				err = t.with(e, length+256, 1, func(s *server) (err error) {
					took, err = t.timeRequest(s, r)
					return err
				})
				return took, err
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t trial) streams() error {
	const length = 64
	for _, e := range t.engines {
		err := t.with(e, 256, batchSequences, func(s *server) error {
			together := func(count int) sampler {
				return func() (float64, error) {
					took, err := milliseconds(func() error {
						var clients sync.WaitGroup
						errs := make([]error, count)
						for i := range errs {
							clients.Go(func() { _, errs[i] = s.complete(t.ctx, greedy(fresh(1), length)) })
						}
						clients.Wait()
						return errors.Join(errs...)
					})
					return 1000 * float64(count*length) / took, err
				}
			}
			return t.compare(e.name()+", tokens/s: 8 clients; one", together(batchSequences), together(1))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t trial) start() error {
	firstToken := func(e engine) sampler {
		return func() (took float64, err error) {
			start := time.Now()
			err = t.with(e, 4096, 1, func(s *server) error {
				_, err := s.complete(t.ctx, greedy(fresh(16), 1))
				took = time.Since(start).Seconds() * 1000
				return err
			})
			return took, err
		}
	}
	for _, peer := range t.engines[1:] {
		if err := t.compare("start to first token, ms: idem; "+peer.name(), firstToken(t.idem()), firstToken(peer)); err != nil {
			return err
		}
	}
	return nil
}

func (t trial) serve() error {
	const defaultTemperature = 1 // the hybrids'; the client always sends one
	return t.with(t.idem(), 4096, batchSequences, func(s *server) error {
		reader, err := client.Connect(t.ctx, s.url, "", "")
		if err != nil {
			return err
		}
		streamed := func(length int) sampler {
			return func() (float64, error) {
				began := time.Now()
				answer, err := reader.Complete(t.ctx, client.Request{
					Form: client.FormRaw, Prompt: fmt.Sprint(fresh(1)), MaxTokens: length, Stream: true,
					Temperature: defaultTemperature, Seed: began.UnixNano(), Extensions: client.Extensions{IgnoreEOS: true},
				})
				if err != nil {
					return 0, err
				}
				return float64(length-1) / (time.Since(began) - answer.FirstToken).Seconds(), nil
			}
		}
		err = t.compare("decoding, tokens/s: streamed with default sampling; `idem bench`", streamed(generateTokens), func() (float64, error) {
			_, decode, err := t.idem().bench(t.ctx, t.model, 0, generateTokens, 1)
			return decode, err
		})
		if err != nil {
			return err
		}
		// A noisy host hides a few per cent between two processes. Short turns in one process show them.
		const length, turns = 24, 10
		often := *t.contest
		often.rounds *= turns
		return trial{&often, t.ctx, t.model}.compare("decoding, tokens/s: the same; greedy, uncached and unstreamed in that server", streamed(length),
			func() (float64, error) {
				timed, err := s.complete(t.ctx, request{
					"prompt": fresh(1), "max_tokens": length, "temperature": 0, "ignore_eos": true, "cache_prompt": false,
				})
				return 1000 * (length - 1) / timed.DecodeMS, err
			})
	})
}

func (t trial) scaling() error {
	single := *t.contest
	single.threads = 1
	prefill := func(s *server) sampler {
		return func() (float64, error) {
			r := greedy(fresh(promptTokens), 1)
			r["cache_prompt"] = false
			took, err := t.timeRequest(s, r)
			return 1000 * promptTokens / took, err
		}
	}
	return t.with(t.idem(), 2*promptTokens, 1, func(all *server) error {
		return t.with(&idemEngine{&single, t.idem().binary, t.idem().serveFlags}, 2*promptTokens, 1, func(one *server) error {
			return t.compare(fmt.Sprintf("prefill, tokens/s: %d threads; one", t.threads), prefill(all), prefill(one))
		})
	})
}
