package idem_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

const (
	withMTP = "testdata/drafters/target"
	dflash2 = "testdata/drafters/dflash2"
)

// All share one cache folder, in which state with one drafter must never be taken for state with another.
func TestNoDrafterChangesAnAnswer(t *testing.T) {
	dir, settings := t.TempDir(), idem.Settings{MaxTokens: 60, Seed: new(int64(3)), IgnoreEOS: true, Digest: true}
	var digest, fingerprint string
	for _, c := range []struct {
		draft string
		warm  bool
	}{{"none", false}, {"ngram", true}, {"mtp", false}, {"auto", true}, {dflash2, false}, {dflash2, true}, {withMTP + ".gguf", false}} {
		model := load(t, withMTP, idem.Options{Draft: c.draft, CacheDir: dir, Context: 512})
		reply, _ := complete(t.Context(), t, model, settings)
		if c.draft == "none" {
			digest, fingerprint = reply.Choices[0].Digest, model.Info().Fingerprint
		}
		u := reply.Usage
		if reply.Choices[0].Digest != digest || model.Info().Fingerprint != fingerprint {
			t.Errorf("%s changed the logits or the fingerprint", c.draft)
		}
		if (u.DraftedTokens == 0) != (c.draft == "none") || (u.CachedTokens > 0) != c.warm || int64(u.AcceptedTokens) != model.Stats().AcceptedTokens {
			t.Errorf("%s: %+v", c.draft, u)
		}
		if err := model.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestANamedDrafterMustWork(t *testing.T) {
	for draft, want := range map[string]string{"mtp": "no MTP head", "n-gram": "--draft takes", dflash2: "dflash2"} {
		if _, err := idem.Inspect(t.Context(), modeltest.Qwen3.GGUF(), idem.Options{Draft: draft, CacheDisk: -1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", draft, err, want)
		}
	}
}

func TestAutoTakesWhatIsAtHandAndFits(t *testing.T) {
	const known, commit = "z-lab/Qwen3.5-4B-DFlash", "0123456789012345678901234567890123456789"
	hub := t.TempDir()
	t.Setenv("HF_HUB_CACHE", hub)
	t.Setenv("HF_HUB_OFFLINE", "1")
	copyTo := func(dir, from string) string {
		if err := os.CopyFS(dir, os.DirFS(from)); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	inspect := func(path string, memory int64, want ...string) (idem.Info, string) {
		t.Helper()
		var log bytes.Buffer
		info, err := idem.Inspect(t.Context(), path, idem.Options{
			Memory: memory, Context: 4096, Threads: 1, CacheDisk: -1, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		})
		if err != nil || !slices.Equal(info.Drafters.InUse, want) || info.Context != 4096 {
			t.Fatalf("got %+v at a context of %d, %v; want %v", info.Drafters, info.Context, err, want)
		}
		return info, log.String()
	}
	target := copyTo(filepath.Join(t.TempDir(), "Qwen3.5-4B"), withMTP)
	info, _ := inspect(target, 0, "mtp", "ngram")
	if !strings.Contains(info.Drafters.String(), "idem pull "+known) {
		t.Errorf("the known drafter is not named in %q", info.Drafters)
	}

	// The cache's index shrinks with the budget, so the least one is found in steps.
	m := info.Memory
	for sequence := (4096+64)*m.PerToken + 2*m.PerSnapshot; m.State > sequence; m = info.Memory {
		info, _ = inspect(target, m.Budget-m.State+sequence, "mtp", "ngram")
	}
	// The requests' share is a quarter of so small a budget, and may absorb one byte but not two.
	if _, log := inspect(target, m.Budget-2, "ngram"); !strings.Contains(log, "would cut the context") {
		t.Errorf("the log has %q", log)
	}

	repo := filepath.Join(hub, "models--z-lab--Qwen3.5-4B-DFlash")
	copyTo(filepath.Join(repo, "snapshots", commit), dflash2)
	if err := os.Mkdir(filepath.Join(repo, "refs"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(commit), 0o600); err != nil {
		t.Fatal(err)
	}
	inspect(target, 0, known, "ngram")
	namesake := copyTo(filepath.Join(t.TempDir(), "Qwen3.5-4B"), modeltest.Qwen3.Folder())
	if _, log := inspect(namesake, 0, "ngram"); !strings.Contains(log, "left out") {
		t.Errorf("the log has %q", log)
	}
}
