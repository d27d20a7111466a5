//go:build cudasim

// Package gpu_test runs the command, as built with the PTX interpreter in the driver's place.
package gpu_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

var binaries string

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "idem-gpu"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries)
	m.Run()
}

func build(t *testing.T, tags string) string {
	t.Helper()
	path := filepath.Join(binaries, tags)
	if _, err := os.Stat(path); err != nil {
		if out, err := exec.Command("go", "build", "-tags", tags, "-o", path, "../../cmd/idem").CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	return path
}

// start runs a command line on a simulated machine, and returns all that it wrote.
func start(t *testing.T, machine string, line ...string) (string, error) {
	t.Helper()
	command := exec.CommandContext(t.Context(), line[0], line[1:]...)
	command.Env = append(os.Environ(), "IDEM_CUDASIM="+machine, "XDG_CACHE_HOME="+t.TempDir(), "HF_HUB_OFFLINE=1")
	output, err := command.CombinedOutput()
	return string(output), err
}

func idem(t *testing.T, machine string, args ...string) (string, error) {
	t.Helper()
	return start(t, machine, append([]string{build(t, "cudasim")}, args...)...)
}

func runArgs(model, logits string, more ...string) []string {
	return append([]string{
		"run", model, "one two three four five six", "--raw", "--max-tokens", "4", "--ignore-eos", "--seed", "1", "--threads", "1",
		"--context", "256", "--chunk", "16", "--parallel", "1", "--stats", "--dump-logits", logits,
	}, more...)
}

func logitsOf(t *testing.T, run func(file string) (string, error)) ([]byte, string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "logits")
	output, err := run(file)
	rows, _ := os.ReadFile(file)
	if err != nil || len(rows) == 0 {
		t.Fatalf("%v\n%s", err, output)
	}
	return rows, output
}

func logits(t *testing.T, model string, args ...string) ([]byte, string) {
	t.Helper()
	return logitsOf(t, func(file string) (string, error) { return idem(t, "", runArgs(model, file, args...)...) })
}

func TestASmallerBudgetMovesWeightsAndNoBit(t *testing.T) {
	model := modeltest.Qwen35MoE.GGUF()
	want, _ := logits(t, model, "--device", "cpu")
	seen := map[string]bool{}
	for kib := 1500; kib > 0 && len(seen) < 3; kib -= 10 {
		flags := []string{"--device", "cuda", "--device-memory", fmt.Sprint(kib, "KiB"), "--draft", "none"}
		plan, err := idem(t, "", append([]string{"inspect", model, "--context", "256", "--chunk", "16", "--parallel", "1"}, flags...)...)
		kind := regexp.MustCompile(`the (first|experts) `).FindString(plan)
		if err != nil || seen[kind] {
			continue
		}
		seen[kind] = true
		if got, _ := logits(t, model, flags...); !bytes.Equal(got, want) {
			t.Errorf("other logits with %d KiB:\n%s", kib, plan)
		}
	}
	if len(seen) != 3 {
		t.Errorf("the placements were %v", seen)
	}
}

func TestACacheFolderMovesBothWays(t *testing.T) {
	model := modeltest.Qwen35.GGUF()
	for _, devices := range [][2]string{{"cpu", "cuda"}, {"cuda", "cpu"}} {
		dir := t.TempDir()
		want, _ := logits(t, model, "--device", devices[0], "--cache-dir", dir)
		got, output := logits(t, model, "--device", devices[1], "--cache-dir", dir)
		if !bytes.Equal(got, want) || !regexp.MustCompile(`[1-9]\d* cached`).MatchString(output) {
			t.Errorf("from %s: equal %v\n%s", devices[0], bytes.Equal(got, want), output)
		}
	}
}

func TestADeviceThatCannotBeTrustedIsRefused(t *testing.T) {
	for machine, want := range map[string]string{
		`{"Replace": ["0fBF318000", "0fBF318001"]}`: "the self-check failed",
		`{"Major": 7}`: "needs 8.0 or later",
	} {
		output, err := idem(t, machine, runArgs(modeltest.Qwen35.GGUF(), filepath.Join(t.TempDir(), "logits"), "--device", "cuda")...)
		if err == nil || !strings.Contains(output, want) {
			t.Errorf("%s: %v\n%s", machine, err, output)
		}
		if output, _ := idem(t, machine, "devices"); !strings.Contains(output, want) {
			t.Errorf("%s: the devices are\n%s", machine, output)
		}
	}
}

func TestALostDeviceFailsTheRequestAndCachesNothing(t *testing.T) {
	model, dir, file := modeltest.Qwen35.GGUF(), t.TempDir(), filepath.Join(t.TempDir(), "logits")
	flags := []string{"--device", "cuda", "--cache-dir", dir}
	logits(t, model, append(flags, "--cache-disk", "0")...) // so that no self-check uses up the graphs
	output, err := idem(t, `{"LoseAfter": 2}`, runArgs(model, file, flags...)...)
	if exit := new(exec.ExitError); !errors.As(err, &exit) || !strings.Contains(output, "fallen off the bus") || strings.Contains(output, "self-check") {
		t.Errorf("%v\n%s", err, output)
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasPrefix(filepath.Base(filepath.Dir(path)), "v1-") && entry.Name() != "model.json" {
			t.Errorf("it has cached %s", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachRankOnAGPU(t *testing.T) {
	if _, err := exec.LookPath("mpirun"); err != nil {
		t.Skip("it needs Open MPI")
	}
	for _, model := range []string{modeltest.Qwen35MoE.GGUF(), modeltest.FlashNext.Folder()} {
		want, _ := logits(t, model, "--device", "cpu")
		got, _ := logitsOf(t, func(file string) (string, error) {
			line := []string{"mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", build(t, "mpi,cudasim")}
			return start(t, `{"Devices": 2}`, append(line, runArgs(model, file, "--mpi", "--device", "cuda", "--draft", "mtp")...)...)
		})
		if !bytes.Equal(got, want) {
			t.Errorf("%s has other logits", model)
		}
	}
}
