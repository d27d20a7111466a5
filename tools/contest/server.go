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
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return nil, err
	}
	s := &server{url: "http://" + listener.Addr().String(), exited: make(chan struct{})}
	args = append(args, "--host", host, "--port", listener.Addr().(*net.TCPAddr).Port)
	if err := listener.Close(); err != nil {
		return nil, err
	}
	var log bytes.Buffer
	s.cmd = exec.Command(program, words(args)...) // stopped by a signal, so that it can save its cache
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
		case <-ctx.Done():
			s.stop()
			return nil, ctx.Err()
		case <-time.After(5 * time.Millisecond):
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
	return s.send(ctx, path, encoded, result)
}

// send reads the whole reply, and decodes it unless result is nil.
func (s *server) send(ctx context.Context, path string, body []byte, result any) error {
	message, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	message.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(message)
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
	if result == nil {
		return nil
	}
	return json.Unmarshal(text, result)
}

type timings struct {
	Computed  int     `json:"prompt_n"`
	PromptMS  float64 `json:"prompt_ms"`
	Generated int     `json:"predicted_n"`
	DecodeMS  float64 `json:"predicted_ms"`
}

// request is the body of a completion.
type request map[string]any

const firstWord, wordCount = 1000, 20_000 // ordinary tokens in any vocabulary

// greedy repeats one word, since a random model's noise need not be UTF-8, on which some servers fail.
func greedy(prompt []int, generate int) request {
	return request{
		"prompt": prompt, "max_tokens": generate, "temperature": 0, "top_k": 1, "ignore_eos": true, "cache_prompt": true,
		"logit_bias": map[int]int{firstWord: 100},
	}
}

func tokens(intN func(int) int, n int) []int {
	prompt := make([]int, n)
	for i := range prompt {
		prompt[i] = firstWord + intN(wordCount)
	}
	return prompt
}

// fresh is a prompt that no cache has seen, and depth is always the same one.
func fresh(n int) []int { return tokens(rand.IntN, n) }
func depth() []int      { return tokens(rand.New(rand.NewPCG(1, 2)).IntN, depthTokens) }

func (s *server) complete(ctx context.Context, r request) (timings, error) {
	var reply struct{ Timings timings }
	err := s.post(ctx, "/v1/completions", r, &reply)
	return reply.Timings, err
}

func (s *server) fill(ctx context.Context) error {
	_, err := s.complete(ctx, greedy(depth(), 1))
	return err
}

func (s *server) continueDepth(ctx context.Context) (prefill, decode float64, err error) {
	if s.rewind != nil {
		if err := s.rewind(); err != nil {
			return 0, 0, err
		}
	}
	t, err := s.complete(ctx, greedy(append(depth(), fresh(promptTokens)...), generateTokens))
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
