//go:build linux

package soak

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

var (
	swapped    = flag.String("swap", "", "two models for the soak of loading and unloading, with a comma between them; by default tiny ones")
	swapBudget = flag.Int64("swap-mib", 80, "a budget in MiB that holds either of them")
)

// TestSoakOfSeveralModels has eight clients alternate between two models, with pauses in which both are unloaded.
func TestSoakOfSeveralModels(t *testing.T) {
	if *length == 0 {
		t.Skip("give a length, such as -soak 20m")
	}
	paths := []string{modeltest.Qwen35.GGUF(), modeltest.Qwen3.GGUF()}
	if *swapped != "" {
		paths = strings.Split(*swapped, ",")
	}
	type result struct {
		Model   string
		Choices []struct {
			Digest string `json:"logits_digest"`
		}
		Timings struct {
			Cached int `json:"cache_n"`
		}
	}
	ask := func(p *process, model string, client int) (r result) {
		status, reply, err := exchange(t.Context(), unshared, p.url+"/v1/completions", fmt.Sprintf(
			`{"model": %q, "prompt": "%s%d", "max_tokens": 8, "seed": 1, "ignore_eos": true, "logits_digest": true}`, model, strings.Repeat("a b ", 40), client))
		if err != nil || status != http.StatusOK || json.Unmarshal([]byte(reply), &r) != nil {
			t.Errorf("status %d, %v: %s", status, err, reply)
		}
		return r
	}
	var want [2][8]result
	for i, path := range paths {
		alone := serveModel(t, path, "--context", "512", "--cache-disk", "0")
		for client := range want[i] {
			want[i][client] = ask(alone, "", client)
		}
		alone.kill()
	}

	// A context that is cut to fit fills the budget, so no other model fits beside it.
	p := serveModel(t, paths[0], paths[1], "--context", "1000000", "--memory", fmt.Sprint(*swapBudget, "MiB"), "--unload-after", "100ms")
	rounds, goroutines := 0, 0.0
	for end := time.Now().Add(*length / 10); !t.Failed() && (rounds < 2 || time.Now().Before(end)); rounds++ {
		var running sync.WaitGroup
		for client := range 8 {
			running.Go(func() {
				for turn := range 4 {
					alone := want[(client+turn)%2][client]
					got := ask(p, alone.Model, client)
					if fmt.Sprint(got.Choices) != fmt.Sprint(alone.Choices) || rounds > 0 && got.Timings.Cached == 0 {
						t.Errorf("got %+v, but alone %+v", got, alone)
					}
				}
			})
		}
		running.Wait()
		p.await("both models to be unloaded", func() bool { return !strings.Contains(string(p.get("/v1/models")), `"loaded":true`) })
		if rounds == 0 {
			goroutines = p.metrics()["go_goroutines"]
		}
	}
	peak, displaced := mebibytes(p.memory("VmHWM")), strings.Count(p.printed(), "needs the room")
	t.Logf("%d rounds, %d loads, %d displaced; peak resident memory %.0f MiB of a budget of %d, and %.0f MiB with none loaded",
		rounds, strings.Count(p.printed(), "msg=loaded"), displaced, peak, *swapBudget, mebibytes(p.memory("VmRSS")))
	if peak > float64(*swapBudget) || displaced < rounds {
		t.Error("want a peak inside the budget, and a model displaced in each round")
	}
	p.await("the goroutines of unloaded models to end", func() bool { return p.metrics()["go_goroutines"] <= goroutines+2 })
	p.signal(syscall.SIGTERM)
	p.succeed()
}
