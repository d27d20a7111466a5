package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"
)

// server is an engine that listens on loopback.
type server struct {
	url    string
	cmd    *exec.Cmd
	exited chan struct{}
	rewind func() error // if set, returns to the filled depth
}

func startServer(ctx context.Context, program string, args ...any) (*server, error) {
	const host = "127.0.0.1"
	probe, err := net.Listen("tcp", host+":0")
	if err != nil {
		return nil, err
	}
	s := &server{url: "http://" + probe.Addr().String(), exited: make(chan struct{})}
	args = append(args, "--host", host, "--port", probe.Addr().(*net.TCPAddr).Port)
	if err := probe.Close(); err != nil {
		return nil, err
	}
	var log bytes.Buffer
	s.cmd = exec.CommandContext(ctx, program, words(args)...)
	s.cmd.Stderr = &log
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = s.cmd.Wait() // its last words say more than its status
		close(s.exited)
	}()
	for !s.ready() {
		select {
		case <-s.exited:
			return nil, fmt.Errorf("%s ended: %s", program, lastLine(log.Bytes()))
		case <-time.After(200 * time.Millisecond):
		}
	}
	return s, nil
}

func (s *server) ready() bool {
	reply, err := http.Get(s.url + "/health")
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

func (s *server) stop() {
	if s.cmd.Process.Signal(os.Interrupt) != nil {
		_ = s.cmd.Process.Kill() // it may have ended already
	}
	<-s.exited
}

func (s *server) post(ctx context.Context, path string, body, result any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", path, reply.Status, lastLine(text))
	}
	return json.Unmarshal(text, result)
}

type timings struct {
	Computed  int     `json:"prompt_n"`
	PromptMS  float64 `json:"prompt_ms"`
	Generated int     `json:"predicted_n"`
	DecodeMS  float64 `json:"predicted_ms"`
}

// complete continues the fixed depth by some tokens that no cache has seen.
func (s *server) complete(ctx context.Context, fresh, generate int) (timings, error) {
	const firstWord, words = 1000, 20_000 // ordinary tokens in any vocabulary
	fixed, prompt := rand.New(rand.NewPCG(1, 2)), make([]int, depthTokens+fresh)
	for i := range prompt {
		if prompt[i] = firstWord + fixed.IntN(words); i >= depthTokens {
			prompt[i] = firstWord + rand.IntN(words)
		}
	}
	var reply struct{ Timings timings }
	err := s.post(ctx, "/v1/completions", map[string]any{
		"prompt": prompt, "max_tokens": generate, "temperature": 0, "top_k": 1, "ignore_eos": true, "cache_prompt": true,
	}, &reply)
	return reply.Timings, err
}

func (s *server) fill(ctx context.Context) error {
	_, err := s.complete(ctx, 0, 1)
	return err
}

func (s *server) continueDepth(ctx context.Context) (prefill, decode float64, err error) {
	if s.rewind != nil {
		if err := s.rewind(); err != nil {
			return 0, 0, err
		}
	}
	t, err := s.complete(ctx, promptTokens, generateTokens)
	if err != nil {
		return 0, 0, err
	}
	if t.Computed < promptTokens-1 || t.Computed > promptTokens+1 || t.Generated != generateTokens {
		return 0, 0, fmt.Errorf("the server computed %d tokens and generated %d, not %d and %d",
			t.Computed, t.Generated, promptTokens, generateTokens)
	}
	// The first token is drawn from the prompt's last row.
	return 1000 * float64(t.Computed) / t.PromptMS, 1000 * float64(t.Generated-1) / t.DecodeMS, nil
}
