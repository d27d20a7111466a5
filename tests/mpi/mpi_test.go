//go:build mpi

package mpi_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// Each rank has another instruction set than its neighbours, and than it had when it filled the cache.
func TestRanksGiveTheLogitsOfOneProcess(t *testing.T) {
	isas, _ := cpu.ISAs()
	for name, model := range map[string][]string{
		"dense":    {modeltest.SmolLM.Folder(), "--quantize", "q8_0"},
		"hybrid":   {modeltest.Qwen35.GGUF()},
		"experts":  {modeltest.Qwen35MoE.GGUF(), "--draft", "mtp"},
		"windowed": {modeltest.Ripple.GGUF()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			dump := filepath.Join(dir, "logits")
			line := slices.Concat([]string{idem, "run"}, model, []string{strings.Repeat("the quick brown fox ", 5)},
				strings.Fields("--raw --max-tokens 12 --ignore-eos --seed 1 --stats --threads 1 --context 512 --cache-dir "+dir+" --dump-logits "+dump))
			logits := func(line ...string) (rows []byte, log string) {
				_, log = succeed(t, line...)
				rows, err := os.ReadFile(dump)
				check(t, err)
				check(t, os.Remove(dump))
				return rows, log
			}
			want, _ := logits(line...)
			for count, transport := range []string{"vader", "tcp", "vader"} {
				for turn, warm := range []bool{false, true} {
					ranks := make([][]string, count+1)
					for rank := range ranks {
						ranks[rank] = slices.Concat(line, []string{"--isa", isas[(rank+turn+1)%len(isas)]})
					}
					got, log := logits(mpirun(transport, ranks...)...)
					if len(got) != 12*323*4 || !bytes.Equal(got, want) || strings.Contains(log, "prompt: 0 cached") == warm {
						t.Errorf("%d ranks, warm %v: %d bytes, equal %v\n%s", len(ranks), warm, len(got), bytes.Equal(got, want), log)
					}
				}
			}
		})
	}
}

func TestVerifyHoldsOnTwoRanks(t *testing.T) {
	dir := t.TempDir()
	rank := []string{idem, "verify", modeltest.Target.GGUF(), "--max-tokens", "4", "--long-words", "60", "--cache-dir", dir}
	succeed(t, mpirun("vader", rank, rank)...)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("it left %v behind (%v)", left, err)
	}
}

func TestARankIsNotLeftBoundToOneCore(t *testing.T) {
	line := []string{idem, "bench", modeltest.Qwen3.GGUF(), "--prompt", "8", "--generate", "4", "--repeat", "1", "--json"}
	measure := func(line ...string) (report struct{ Threads, Ranks int }) {
		out, _ := succeed(t, line...)
		check(t, json.Unmarshal([]byte(out), &report))
		return report
	}
	alone := measure(line...)
	if one := measure(mpirun("vader", line)...); one.Threads != alone.Threads {
		t.Errorf("a single rank has %d threads, but a process %d", one.Threads, alone.Threads)
	}
	if two := measure(mpirun("vader", line, line)...); two.Ranks != 2 || two.Threads != max(alone.Threads/2, 1) {
		t.Errorf("two ranks on %d cores: %+v", alone.Threads, two)
	}
}

func TestAMismatchEndsTheJob(t *testing.T) {
	line := []string{idem, "run", modeltest.Qwen3.Folder(), "hello"}
	out, err := command(t, mpirun("vader", line, slices.Concat(line, []string{"--quantize", "q8_0"}))...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "idem: rank 1 on ") || !strings.Contains(string(out), "fingerprint") {
		t.Errorf("got %v\n%s", err, out)
	}
}

// stream returns the rest of a long answer, once that has begun.
func (s *server) stream(t *testing.T) io.Reader {
	t.Helper()
	body := `{"prompt": "hello", "max_tokens": 100000, "ignore_eos": true, "stream": true}`
	reply, err := http.Post(s.url+"/v1/completions", "application/json", strings.NewReader(body))
	check(t, err)
	t.Cleanup(func() { _ = reply.Body.Close() })
	events := bufio.NewReader(reply.Body)
	if first, err := events.ReadString('\n'); err != nil || !strings.Contains(first, "choices") {
		t.Fatalf("the answer begins with %q (%v)", first, err)
	}
	return events
}

func TestADeadRankEndsRequestsAndTheJob(t *testing.T) {
	s := serve(t, modeltest.Qwen35.GGUF())
	events := s.stream(t)
	check(t, syscall.Kill(s.pids[1], syscall.SIGKILL))
	if rest, err := io.ReadAll(events); err == nil && !bytes.Contains(rest, []byte(`"error"`)) {
		t.Error("the answer ended as if it were whole")
	}
	if log, err := s.wait(); err == nil {
		t.Errorf("the job succeeded:\n%s", log)
	}
}

// A stopped process is like a host that has lost its cable: mpirun notices nothing.
func TestASilentRankEndsRequestsAndTheJob(t *testing.T) {
	s := serve(t, modeltest.Qwen35.GGUF(), "--mpi-timeout", "3s")
	events := s.stream(t)
	check(t, syscall.Kill(s.pids[1], syscall.SIGSTOP))
	if rest, err := io.ReadAll(events); !bytes.Contains(rest, []byte(`"error"`)) {
		t.Errorf("the answer ended without an error (%v)", err)
	}
	if log, err := s.wait(); err == nil || !strings.Contains(log, "idem: the job has failed on rank 0: another rank has not answered for 3s") {
		t.Errorf("got %v\n%s", err, log)
	}
}

func TestSignallingRankZeroStopsTheJobAndSavesEveryPart(t *testing.T) {
	dir := t.TempDir()
	s := serve(t, modeltest.Qwen35.GGUF(), "--cache-dir", dir, "--drain", "0s")
	s.stream(t)
	check(t, syscall.Kill(s.pids[1], syscall.SIGTERM)) // which it outlives
	check(t, syscall.Kill(s.pids[0], syscall.SIGTERM))
	if log, err := s.wait(); err != nil {
		t.Errorf("%v\n%s", err, log)
	}
	if list, _ := succeed(t, idem, "cache", "list", "--cache-dir", dir); !strings.Contains(list, "rank 0 of 2") || !strings.Contains(list, "rank 1 of 2") {
		t.Errorf("the cache has:\n%s", list)
	}
}
