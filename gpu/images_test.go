package gpu

import (
	"bytes"
	"flag"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/backend/gpu/cuda/sim"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var withImages = flag.Bool("images", false, "run a vision tower on the simulator, whose self-check takes several seconds")

func TestAnImageGivesTheCPUsBitsWhereverItsTowerRuns(t *testing.T) {
	if !*withImages {
		t.Skip("give -images")
	}
	image := idem.Image(must(os.ReadFile("../internal/base/picture/testdata/saved/turned-6.png")))
	ask := func(opts idem.Options) (digest string, towerOnGPU bool) {
		var log bytes.Buffer
		opts.Threads, opts.Context, opts.Chunk, opts.Parallel, opts.CacheDisk, opts.Draft = 1, 64, 32, 1, -1, idem.DraftNone
		opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
		model := must(idem.Load(t.Context(), modeltest.Qwen35Vision.Folder(), opts))
		defer model.Close()
		conversation := &idem.Conversation{Messages: []idem.Message{{Role: idem.User, Content: []idem.Part{image}}}}
		reply := must(must(model.Chat(t.Context(), conversation, idem.Settings{MaxTokens: 2, Seed: new(int64(1)), Digest: true})).Wait())
		return reply.Choices[0].Digest, !strings.Contains(log.String(), "the vision tower runs on the CPU")
	}
	want, _ := ask(idem.Options{Device: idem.DeviceCPU})
	n, driver := simulated(sim.Options{})
	assemble.RegisterDriver("sim", n)
	defer assemble.RegisterDriver("sim", nil)
	dir := t.TempDir() // remembers the self-check
	for memory, fits := range map[int64]bool{256 << 20: true, 24 << 20: false} {
		if got, onGPU := ask(idem.Options{Device: "sim", DeviceMemory: memory, CacheDir: dir}); got != want || onGPU != fits || driver.Held() != 0 {
			t.Errorf("in %d bytes: equal %v, the tower on the GPU %v, %d objects left", memory, got == want, onGPU, driver.Held())
		}
	}
}
