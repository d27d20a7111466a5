package disk_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var update = flag.Bool("update", false, "write testdata/state for a backend.NumericsVersion that has none")

// A release that laid out a page or slot differently under the same fingerprint would answer wrongly from
// its users' files, and one that changed a fingerprint by accident would lose them.
func TestReleasedStateGivesTheColdAnswer(t *testing.T) {
	for name, c := range map[string]struct{ path, cacheType, draft string }{
		"hybrid":  {modeltest.Qwen35Odd.GGUF(), "f16", idem.DraftNone},
		"windows": {modeltest.Ripple.GGUF(), "q8_0", idem.DraftNone},
		"sparse":  {modeltest.FlashNext.GGUF(), "f16", idem.DraftMTP},
	} {
		t.Run(name, func(t *testing.T) {
			prompt := make([]int32, 51)
			for i := range prompt {
				prompt[i] = int32(i * 37 % 256)
			}
			ask := func(dir string, noCache bool) *idem.Reply {
				m, err := idem.Load(t.Context(), c.path, idem.Options{Threads: 1, Context: 128, CacheType: c.cacheType, Draft: c.draft, CacheDir: dir})
				check(t, err)
				defer func() { check(t, m.Close()) }()
				stream, err := m.Generate(t.Context(), prompt, idem.Settings{MaxTokens: 1, Digest: true, NoCache: noCache})
				check(t, err)
				reply, err := stream.Wait()
				check(t, err)
				return reply
			}
			committed, dir := filepath.Join("testdata", "state", fmt.Sprint("numerics-", backend.NumericsVersion), name), t.TempDir()
			if _, err := os.Stat(committed); *update && errors.Is(err, fs.ErrNotExist) {
				ask(committed, false)
				check(t, os.RemoveAll(filepath.Join(committed, "fingerprints"))) // of this checkout's files
			}
			check(t, os.CopyFS(dir, os.DirFS(committed)))
			warm, cold := ask(dir, false), ask(dir, true)
			if warm.Usage.CachedTokens != len(prompt)-1 {
				t.Fatalf("%d tokens were restored: the fingerprint, a state's size or the format has changed", warm.Usage.CachedTokens)
			}
			if warm.Choices[0].Digest != cold.Choices[0].Digest {
				t.Error("the state means something else now, so backend.NumericsVersion must rise")
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
