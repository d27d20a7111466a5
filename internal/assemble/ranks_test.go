package assemble

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/backend/shard"
	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// testRank is one rank's command line.
type testRank struct {
	path string
	opts Options
}

// startJob returns rank 0's options in a job of goroutines, which ends with the test.
func startJob(t *testing.T, ranks ...testRank) Options {
	t.Helper()
	links, errs := shard.InProcess(len(ranks)), make([]error, len(ranks))
	var following sync.WaitGroup
	for rank := 1; rank < len(ranks); rank++ {
		following.Go(func() {
			job, err := join(links[rank], introduction{}, ranks[rank].opts)
			if err == nil {
				err = errors.Join(job.Follow(t.Context(), ranks[rank].path, func(Info) {}), job.Close())
			}
			errs[rank] = err
		})
	}
	opts := ranks[0].opts
	job, err := join(links[0], introduction{}, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		errs[0] = job.Close()
		following.Wait()
		if err := errors.Join(errs...); err != nil {
			t.Error(err)
		}
	})
	opts.Job = job
	return opts
}

// ask continues one prompt in three ways at once. The result is that of the one that found least in the cache.
func ask(t *testing.T, m *Running) (digests string, usage engine.Result, err error) {
	t.Helper()
	prompt := m.Tokenizer.Encode(strings.Repeat("the quick brown fox ", 8), tokenizer.Options{})
	var streams []*engine.Stream
	for choice := range 3 {
		stream, err := m.Submit(t.Context(), engine.Request{
			Prompt: prompt, MaxTokens: 12, Sampling: m.Info.Sampling, Seed: 3, Choice: choice, Digest: true,
		})
		if err != nil {
			return "", usage, err
		}
		streams = append(streams, stream)
	}
	for i, stream := range streams {
		result, failure := stream.Result()
		if i == 0 || result.Cached < usage.Cached {
			usage = result
		}
		digests, err = digests+result.Digest, cmp.Or(err, failure)
	}
	return digests, usage, err
}

// answer loads a model, asks it and closes it.
func answer(t *testing.T, path string, opts Options) (digests string, usage engine.Result) {
	t.Helper()
	m, err := Load(t.Context(), path, opts)
	if err != nil {
		t.Fatal(err)
	}
	digests, usage, err = ask(t, m)
	if err := errors.Join(err, m.Close()); err != nil {
		t.Fatal(err)
	}
	return digests, usage
}

func rankOptions(dir, draft string) Options {
	return Options{Threads: 1, Context: 512, Memory: 1 << 30, Chunk: 50, CacheDir: dir, Draft: draft}
}

func TestAJobAnswersAsOneProcessColdAndFromDisk(t *testing.T) {
	for _, v := range modeltest.Variants() {
		t.Run(v.Name, func(t *testing.T) {
			opts := rankOptions(t.TempDir(), cmp.Or(v.Drafter, DraftNgram))
			opts.CacheType = v.CacheType
			want, _ := answer(t, v.Path, opts)
			rank := testRank{v.Path, opts} // one folder for all, and for the single process
			opts = startJob(t, rank, rank, rank)
			for _, warm := range []bool{false, true} {
				got, usage := answer(t, v.Path, opts)
				if got != want || (usage.Cached > 0) != warm || v.Drafter != "" && usage.Drafted == 0 {
					t.Errorf("warm %v: equal %v, %+v", warm, got == want, usage)
				}
			}
		})
	}
}

func TestAHitNeedsEveryRanksPart(t *testing.T) {
	path, second := modeltest.Qwen35.GGUF(), t.TempDir()
	opts := startJob(t, testRank{path, rankOptions(t.TempDir(), DraftNone)}, testRank{path, rankOptions(second, DraftNone)})
	want, _ := answer(t, path, opts)
	for name, spoil := range map[string]func(string) error{
		"removed": os.Remove,
		"altered": func(file string) error {
			data, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			data[len(data)-1]++
			return os.WriteFile(file, data, 0o600)
		},
	} {
		files, _ := filepath.Glob(filepath.Join(second, "*", "*.snap"))
		for _, file := range files {
			if err := spoil(file); err != nil {
				t.Fatal(err)
			}
		}
		for _, warm := range []bool{false, true} {
			if got, usage := answer(t, path, opts); got != want || (usage.Cached > 0) != warm {
				t.Errorf("%d snapshots %s, warm %v: equal %v, %+v", len(files), name, warm, got == want, usage)
			}
		}
	}
}

func TestARankWithoutADiskTierTurnsItOff(t *testing.T) {
	path, dir := modeltest.Qwen3.GGUF(), t.TempDir()
	answer(t, path, startJob(t, testRank{path, rankOptions(dir, DraftNone)}, testRank{path, Options{CacheDisk: -1}}))
	if files, _ := filepath.Glob(filepath.Join(dir, "*", "*.page")); len(files) > 0 {
		t.Errorf("rank 0 wrote %d pages that can never be used", len(files))
	}
}

func TestAJobRunsOneModelAtATime(t *testing.T) {
	rank := testRank{modeltest.Qwen3.GGUF(), Options{Threads: 1, Context: 512, CacheDisk: -1}}
	opts := startJob(t, rank, rank)
	m, err := Load(t.Context(), rank.path, opts)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Load(t.Context(), rank.path, opts); err == nil || !strings.Contains(err.Error(), "still open") {
		t.Errorf("a second model: %v", err)
	}
	if err := m.Close(); err != nil {
		t.Error(err)
	}
}

func TestRanksThatDifferAreRefusedByName(t *testing.T) {
	path, base := modeltest.Target.Folder(), Options{Threads: 1, Context: 512, CacheDisk: -1, Draft: modeltest.DFlash.Folder()}
	with := func(change func(*Options)) Options {
		opts := base
		change(&opts)
		return opts
	}
	for want, other := range map[string]testRank{
		"has " + path + " with the fingerprint": {path, with(func(o *Options) { o.Quantize = "q8_0" })},
		"has a drafter with another":            {path, with(func(o *Options) { o.Draft = modeltest.DFlash2.Folder() })},
		"absent.gguf":                           {"./absent.gguf", base},
	} {
		m, err := Load(t.Context(), path, startJob(t, testRank{path, base}, testRank{path, base}, other))
		if err == nil {
			t.Fatalf("it loaded instead of %q (%v)", want, m.Close())
		}
		if !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "rank 2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	errs := make(chan error)
	for rank, links := range shard.InProcess(2) {
		go func() {
			_, err := join(links, []introduction{{"v1", "ash", ""}, {"v2", "elm", ""}}[rank], base)
			errs <- err
		}()
	}
	for range 2 {
		if err := <-errs; err == nil || !strings.Contains(err.Error(), "rank 1 on elm is idem v2, but rank 0 on ash is idem v1") {
			t.Errorf("got %v", err)
		}
	}
}
