package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"strings"
	"testing"
)

func TestInputFollowsThePrompt(t *testing.T) {
	isolate(t)
	want := logits(t, tiny, "", "Review this\n\n-a\n+b")
	for input, prompt := range map[string]string{"-a\n+b\n": "Review this", "\ufeff-a\r\n+b\r\n": "Review this", "\n": "Review this\n\n-a\n+b"} {
		if !bytes.Equal(logits(t, tiny, input, prompt), want) {
			t.Errorf("%q after %q gives another prompt", input, prompt)
		}
	}
	if !bytes.Equal(logits(t, tiny, "b\n", "--raw", "a"), logits(t, tiny, "", "--raw", "a\n\nb\n")) {
		t.Error("--raw changed the input")
	}
	if o := command(t.Context(), "a\x00b", "run", tiny, "Review this"); o.status != 1 || !strings.Contains(o.stderr, "save it as UTF-8") {
		t.Errorf("binary input gave %+v", o)
	}
}

func TestOnlyAPipeOrAFileIsInput(t *testing.T) {
	for path, want := range map[string]bool{os.DevNull: true, writeFile(t, "text"): false} {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if isDevice(file) != want {
			t.Errorf("%s is a device: want %t", path, want)
		}
		file.Close()
	}
}

func TestWaitingForInputIsToldAndCanBeInterrupted(t *testing.T) {
	isolate(t)
	stdin, open, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	defer open.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	log, stderr := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stderr.Close()
		status <- execute(ctx, []string{"run", tiny, "hi", "--max-tokens", "1"}, stdin, io.Discard, stderr)
	}()
	first, _ := bufio.NewReader(log).ReadString('\n')
	interrupt()
	_, _ = io.Copy(io.Discard, log)
	if !strings.Contains(first, "still waiting for standard input") || <-status != exitInterrupted {
		t.Errorf("it printed %q", first)
	}
}

func TestACutByMaxTokensIsTold(t *testing.T) {
	isolate(t)
	if o := succeed(t, "", "run", tiny, "hi", "--ignore-eos", "--max-tokens", "2"); !strings.Contains(o.stderr, "cut short by --max-tokens 2") {
		t.Errorf("got %+v", o)
	}
}
