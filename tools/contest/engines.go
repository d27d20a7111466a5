package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

const (
	ours        = "idem"
	deepContext = depthTokens + 1024
)

// output runs a program and returns all that it printed on each stream.
func output(ctx context.Context, program string, args ...any) (stdout, stderr []byte, err error) {
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(ctx, program, words(args)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w: %s", program, err, lastLine(errs.Bytes()))
	}
	return out.Bytes(), errs.Bytes(), nil
}

func words(args []any) (w []string) {
	for _, arg := range args {
		if list, ok := arg.([]string); ok {
			w = append(w, list...)
		} else {
			w = append(w, fmt.Sprint(arg))
		}
	}
	return w
}

func lastLine(text []byte) []byte {
	text = bytes.TrimSpace(text)
	return text[bytes.LastIndexByte(text, '\n')+1:]
}

type idemEngine struct {
	*contest
	binary     string
	serveFlags []string
}

func (e *idemEngine) name() string { return ours }

func (e *idemEngine) common() []string {
	return words([]any{"--threads", e.threads, "--isa", e.isa})
}

func (e *idemEngine) bench(ctx context.Context, model string, prompt, generate, parallel int) (prefill, decode float64, err error) {
	out, _, err := output(ctx, e.binary, "bench", model, e.common(), "--json", "--repeat", 1,
		"--prompt", prompt, "--generate", generate, "--parallel", parallel)
	if err != nil {
		return 0, 0, err
	}
	var report struct {
		Prefill float64 `json:"prefill_tokens_per_second"`
		Decode  float64 `json:"decode_tokens_per_second"`
	}
	err = json.Unmarshal(out, &report)
	return report.Prefill, report.Decode, err
}

func (e *idemEngine) single(ctx context.Context, model string) (prefill, decode float64, err error) {
	return e.bench(ctx, model, promptTokens, generateTokens, 1)
}

func (e *idemEngine) batch(ctx context.Context, model string) (float64, error) {
	_, decode, err := e.bench(ctx, model, 0, batchTokens, batchSequences)
	return decode, err
}

// serve keeps the disk tier, and turns off drafting, which the noise of a random model would flatter.
func (e *idemEngine) serve(ctx context.Context, model string, context, parallel int) (*server, error) {
	return startServer(ctx, e.binary, "serve", model, e.common(), "--context", context, "--parallel", parallel,
		"--draft", "none", "--cache-dir", filepath.Join(e.stateDir, ours), e.serveFlags)
}

func (e *idemEngine) serveDeep(ctx context.Context, model string) (*server, error) {
	s, err := e.serve(ctx, model, deepContext, 1)
	if err != nil {
		return nil, err
	}
	if err := s.fill(ctx); err != nil { // from the disk tier, if it has been done before
		s.stop()
		return nil, err
	}
	return s, nil
}

type peerEngine struct {
	*contest
	label, folder string
	switches      []string
}

func (e *peerEngine) name() string { return e.label }

func (e *peerEngine) single(ctx context.Context, model string) (prefill, decode float64, err error) {
	var switches []string
	for _, s := range e.switches { // llama-bench alone wants a value for each
		switches = append(switches, s, "1")
	}
	out, _, err := output(ctx, filepath.Join(e.folder, "llama-bench"), "-m", model, "-t", e.threads, switches,
		"-r", 1, "-p", promptTokens, "-n", generateTokens, "-o", "json")
	if err != nil {
		return 0, 0, err
	}
	var tests []struct {
		Speed float64 `json:"avg_ts"`
	}
	if err := json.Unmarshal(out, &tests); err != nil || len(tests) != 2 {
		return 0, 0, fmt.Errorf("llama-bench did not print two tests as JSON: %s", lastLine(out))
	}
	return tests[0].Speed, tests[1].Speed, nil
}

// batchedSpeed finds the eighth column, the decoding speed, in llama-batched-bench's row of numbers.
var batchedSpeed = regexp.MustCompile(`(?m)^(?:\| *[0-9.]+ ){7}\| *([0-9.]+) `)

func (e *peerEngine) batch(ctx context.Context, model string) (float64, error) {
	out, errs, err := output(ctx, filepath.Join(e.folder, "llama-batched-bench"), "-m", model, "-t", e.threads, e.switches,
		"-c", 1024, "-npp", 1, "-ntg", batchTokens, "-npl", batchSequences)
	if err != nil {
		return 0, err
	}
	match := batchedSpeed.FindSubmatch(slices.Concat(out, errs))
	if match == nil {
		return 0, errors.New("llama-batched-bench printed no result")
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

func (e *peerEngine) start(ctx context.Context, model string, args ...any) (*server, error) {
	return startServer(ctx, filepath.Join(e.folder, "llama-server"), "-m", model, "-t", e.threads, e.switches, words(args))
}

func (e *peerEngine) serve(ctx context.Context, model string, context, parallel int) (*server, error) {
	return e.start(ctx, model, "-c", context*parallel, "-np", parallel, "--no-warmup")
}

// serveDeep saves the filled slot and restores it before each prompt, since the peer cannot cut a
// recurrent state back to the depth.
func (e *peerEngine) serveDeep(ctx context.Context, model string) (*server, error) {
	folder, file := filepath.Join(e.stateDir, e.label), filepath.Base(model)+".slot"
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return nil, err
	}
	s, err := e.start(ctx, model, "-c", deepContext, "--ctx-checkpoints", 0, "--cache-ram", 0, "--slot-save-path", folder+string(filepath.Separator))
	if err != nil {
		return nil, err
	}
	slot := func(action string) error {
		return s.post(ctx, "/slots/0?action="+action, map[string]string{"filename": file}, nil)
	}
	s.rewind = func() error { return slot("restore") }
	if _, err = os.Stat(filepath.Join(folder, file)); err != nil {
		if err = s.fill(ctx); err == nil {
			err = slot("save")
		}
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}
