package assemble_test

import (
	"regexp"
	"runtime"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/assemble"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestModelsShareOnePoolOfThreads(t *testing.T) {
	paths, opts := []string{modeltest.Qwen35.GGUF(), modeltest.Llama.GGUF()}, options("cpu")
	var want [2]string
	for i, path := range paths {
		want[i], _ = assemble.Answer(t, path, opts)
	}
	opts.Threads = 3
	var asking sync.WaitGroup
	for i, path := range paths {
		m := load(t, path, opts)
		asking.Go(func() {
			if got, _, err := assemble.Ask(t, m); err != nil || got != want[i] {
				t.Errorf("%s beside another: equal %v, %v", path, got == want[i], err)
			}
		})
	}
	asking.Wait()
	stacks := make([]byte, 1<<20)
	helpers := regexp.MustCompile(`(?m)^github.*/cpu/pool\..*\n.*\n(sync\..*\n.*\n)?created by`).FindAll(stacks[:runtime.Stack(stacks, true)], -1)
	if len(helpers) != opts.Threads-1 {
		t.Errorf("%d goroutines help two models of %d threads", len(helpers), opts.Threads)
	}
}
