package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/idem-llm/idem/tools/internal/probe"
)

type bench struct {
	idem, peer                                 string
	threads, rounds, repeats, prompt, generate int
	machine                                    *probe.Machine
}

// speeds are in tokens a second. Each is the best run, since neighbours on a host only ever slow one down.
type speeds struct{ prefill, decode float64 }

type result struct {
	ours, peer             speeds
	bytes, bandwidth, load float64
}

// measure takes the models in turn in each round, so that all meet the same drift of the host.
func (b *bench) measure(ctx context.Context, paths []string) ([]result, error) {
	results := make([]result, len(paths))
	for range b.rounds {
		for i, path := range paths {
			if err := b.turn(ctx, path, &results[i]); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return results, nil
}

func (b *bench) turn(ctx context.Context, path string, r *result) error {
	demand, err := probe.ReadDemand(path)
	if err != nil {
		return err
	}
	r.bytes = demand.Weights(1)
	if err := b.runIdem(ctx, path, r); err != nil {
		return err
	}
	for range b.repeats {
		r.bandwidth = max(r.bandwidth, b.machine.Bandwidth())
	}
	for repack := 0; b.peer != "" && repack < 2; repack++ {
		if err := b.runPeer(ctx, path, repack, &r.peer); err != nil {
			fmt.Fprintf(os.Stderr, "types: the peer does not run %s with -rtr %d: %v\n", path, repack, err)
			break
		}
	}
	return nil
}

func (b *bench) runIdem(ctx context.Context, path string, r *result) error {
	var report struct {
		Load    float64   `json:"load_seconds"`
		Prefill []float64 `json:"prefill_runs"`
		Decode  []float64 `json:"decode_runs"`
	}
	if err := runJSON(ctx, &report, b.idem, "bench", path, "--json", "--threads", b.threads, "--repeat", b.repeats,
		"--prompt", b.prompt, "--generate", b.generate); err != nil {
		return err
	}
	if len(report.Prefill) == 0 || len(report.Decode) == 0 {
		return fmt.Errorf("%s reported no runs", b.idem)
	}
	r.ours = speeds{max(r.ours.prefill, slices.Max(report.Prefill)), max(r.ours.decode, slices.Max(report.Decode))}
	r.load = report.Load
	return nil
}

func (b *bench) runPeer(ctx context.Context, path string, repack int, best *speeds) error {
	var tests []struct {
		Prompt int       `json:"n_prompt"`
		Runs   []float64 `json:"samples_ts"`
	}
	if err := runJSON(ctx, &tests, b.peer, "-m", path, "-o", "json", "-t", b.threads, "-r", b.repeats,
		"-p", b.prompt, "-n", b.generate, "-rtr", repack); err != nil {
		return err
	}
	for _, test := range tests {
		speed := &best.decode
		if test.Prompt > 0 {
			speed = &best.prefill
		}
		*speed = slices.Max(append(test.Runs, *speed))
	}
	return nil
}

func runJSON(ctx context.Context, report any, program string, args ...any) error {
	var errs bytes.Buffer
	command := exec.CommandContext(ctx, program)
	command.Stderr = &errs
	for _, arg := range args {
		command.Args = append(command.Args, fmt.Sprint(arg))
	}
	out, err := command.Output()
	if err != nil {
		message := bytes.TrimSpace(errs.Bytes())
		return fmt.Errorf("%s: %w: %s", program, err, message[bytes.LastIndexByte(message, '\n')+1:])
	}
	return json.Unmarshal(out, report)
}
