package assemble

import (
	"bytes"
	"log/slog"
	"os"
	"sort"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/internal/text/chat"
)

func answerImage(t *testing.T, path string, opts Options) engine.Result {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	m, err := Load(t.Context(), path, opts)
	check(err)
	defer func() { check(m.Close()) }()
	file, err := os.ReadFile("../base/picture/testdata/saved/420.jpg")
	check(err)
	image, err := m.Images.Read(t.Context(), string(file), "")
	check(err)
	turn, err := m.Codec.Prepare(&chat.Request{Messages: []chat.Message{{Role: chat.User, Content: []chat.Part{{Image: &image.Image}}}}})
	check(err)
	placed := m.Images.Place(image, turn.Images[0].Start, turn.Images[0].End, "", false)
	stream, err := m.Submit(t.Context(), engine.Request{Prompt: turn.Tokens, Images: []engine.Image{placed}, MaxTokens: 8, Digest: true})
	check(err)
	result, err := stream.Result()
	check(err)
	return result
}

func TestAJobReadsAnImageAsOneProcess(t *testing.T) {
	rank := testRank{modeltest.Qwen35Vision.Folder(), rankOptions(t.TempDir(), DraftMTP)}
	want, opts := answerImage(t, rank.path, rank.opts), startJob(t, rank, rank)
	for _, warm := range []bool{false, true} {
		if got := answerImage(t, rank.path, opts); got.Digest != want.Digest || (got.Computed == 1) != warm || got.Drafted == 0 {
			t.Errorf("warm %v: got %+v, want %+v", warm, got, want)
		}
	}
}

func TestATowerNeverCostsTheContextThatWasAskedFor(t *testing.T) {
	path, opts := modeltest.Qwen35Vision.GGUF(), Options{Threads: 1, Context: 512, Memory: 1 << 30, CacheDisk: -1, Draft: DraftNone}
	roomy, err := Inspect(t.Context(), path, opts)
	if err != nil || !roomy.Images {
		t.Fatal(roomy.Images, err)
	}
	// The least budget for that context has no room for a tower.
	opts.Projector = ProjectorNone
	opts.Memory = int64(sort.Search(1<<18, func(pages int) bool {
		opts.Memory = int64(pages+1) << 12
		info, err := Plan(t.Context(), path, opts)
		return err == nil && info.Memory.Limits.Context == opts.Context
	})+1) << 12

	var log bytes.Buffer
	opts.Projector, opts.Logger = "", slog.New(slog.NewTextHandler(&log, nil))
	tight, err := Inspect(t.Context(), path, opts)
	if err != nil || tight.Images || tight.Memory.Limits.Context != opts.Context || !strings.Contains(log.String(), "raise --memory") {
		t.Errorf("images %v in %v; %v; %s", tight.Images, tight.Memory, err, &log)
	}
	opts.Projector = roomy.Files[len(roomy.Files)-1]
	if _, err := Inspect(t.Context(), path, opts); err == nil || !strings.Contains(err.Error(), "--mmproj: its vision tower needs") {
		t.Errorf("with a named tower: %v", err)
	}
}
