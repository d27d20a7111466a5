package model_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var update = flag.Bool("update", false, "add the digests of new fixtures, or rewrite all for a new numerics version")

// Every machine that runs this checks its bits against every other's. The digests may change only
// with backend.NumericsVersion.
func TestCommittedDigests(t *testing.T) {
	const short, long = 70, 1150 // long is past attention's first segment
	tokens := make([]int32, long)
	for i := range tokens {
		tokens[i] = int32((i*i/7 + 31*i) % 323)
	}
	lines := []string{fmt.Sprint("numerics version ", backend.NumericsVersion), "model type tokens logits fingerprint"}
	skipped := 0
	record := func(name, path string, opts model.Options, n int) {
		if testing.Short() && !*update && n == long && name != string(modeltest.Qwen35Odd) {
			skipped++ // long sequences take minutes on an emulator, so only the cheapest runs
			return
		}
		m := openWith(t, path, opts)
		sum := digest(t, logits(t, m, tokens[:n]))
		lines = append(lines, fmt.Sprintf("%s %s %d %s %.16s", name, m.Types()[0].Type, n, sum, m.Fingerprint("")))
	}
	for _, f := range modeltest.Fixtures() {
		record(string(f), f.Folder(), model.Options{}, long)
		record(string(f)+".gguf", f.GGUF(), model.Options{}, short)
	}
	quantised(t, modeltest.Qwen35.GGUF(), func(name, path, quantize string) {
		if quantize == "q8_0" {
			record(name, path, model.Options{Quantize: quantize}, long)
		} else {
			record(name, path, model.Options{Quantize: quantize}, short)
		}
	})
	for _, path := range slices.Sorted(maps.Keys(quantisedFixtures())) {
		record(filepath.Base(path), path, model.Options{}, short)
	}
	for _, v := range modeltest.Variants() {
		if v.CacheType != "" {
			record(v.Name, v.Path, model.Options{CacheType: v.CacheType}, long)
		}
	}
	path := filepath.Join("testdata", "digests.txt")
	data, err := os.ReadFile(path)
	must(t, err)
	committed := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	if *update {
		if lost := lostDigests(committed, lines); len(lost) > 0 {
			t.Fatalf("these would change under the same numerics version; raise it, or delete the lines of fixtures that changed:\n%s", strings.Join(lost, "\n"))
		}
		if committed[0] == lines[0] { // the old lines keep their order
			lines = append(committed, lostDigests(lines, committed)...)
		}
		must(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
		return
	}
	if len(committed) != len(lines)+skipped {
		t.Errorf("%s has %d lines, want %d", path, len(committed), len(lines)+skipped)
	}
	for _, line := range lines {
		if !slices.Contains(committed, line) {
			t.Errorf("%s lacks %s", path, line)
		}
	}
}

// lostDigests returns the committed lines that an update would change or drop, though its version is the same.
func lostDigests(committed, lines []string) []string {
	if committed[0] != lines[0] {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(committed), func(line string) bool { return slices.Contains(lines, line) })
}

func TestAnUpdateOnlyAddsDigestsUnlessTheVersionChanges(t *testing.T) {
	for update, want := range map[string]int{"v1 a b c": 0, "v1 a x": 1, "v1 b": 1, "v2 x y": 0} {
		if lost := lostDigests([]string{"v1", "a", "b"}, strings.Fields(update)); len(lost) != want {
			t.Errorf("%s loses %v", update, lost)
		}
	}
}
