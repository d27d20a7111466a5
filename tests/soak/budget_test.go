//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

var (
	measure        = flag.Bool("budget", false, "measure the peak memory of costly requests, and what they cost a bystander")
	bystanderModel = flag.String("model", "", "the model that the bystander uses; by default a tiny one")
)

const (
	maxPeak     = 1.25 // times the budget
	maxSlowdown = 3
)

func needBudgetFlag(t *testing.T) {
	if !*measure {
		t.Skip("give -budget")
	}
}

// statuses sends copies of a body at once, and reads each reply after a delay.
func (p *process) statuses(path, body string, copies int, delay time.Duration) []int {
	all := make([]int, copies)
	var running sync.WaitGroup
	for i := range all {
		running.Go(func() {
			response, err := post(p.t.Context(), unshared, p.url+path, body)
			if err == nil {
				defer response.Body.Close()
				time.Sleep(delay)
				_, err = io.Copy(io.Discard, response.Body)
				all[i] = response.StatusCode
			}
			if err != nil {
				p.t.Error(err)
			}
		})
	}
	running.Wait()
	return all
}

func TestBudgetHolds(t *testing.T) {
	needBudgetFlag(t)
	const logprobs = `"n": 64, "max_tokens": 1500, "ignore_eos": true, `
	fixed := func(body string) func(*process) string { return func(*process) string { return body } }
	long := func(piece string) func(*process) string {
		return fixed(`{"messages": [{"role": "user", "content": "` + strings.Repeat(piece, 24<<20/len(piece)) + `"}]}`)
	}
	answered, refused := []int{http.StatusOK}, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusTooManyRequests}
	for _, c := range []struct {
		name, path string
		mebibytes  int64
		body       func(*process) string
		copies     int
		delay      time.Duration
		allowed    []int
	}{
		{"logprobs", "/v1/completions", 128, fixed(`{"prompt": [1, 2, 3], ` + logprobs + `"logprobs": 20}`), 1, 0, answered},
		{
			"logprobs to a slow reader", "/v1/chat/completions", 128,
			fixed(`{"messages": [{"role": "user", "content": "a"}], ` + logprobs + `"top_logprobs": 20, "stream": true}`), 1, 10 * time.Second, answered,
		},
		{"references", "/v1/responses", 128, references, 1, 0, refused},
		{"two long messages", "/v1/chat/completions", 512, long("The quick brown fox, it jumps over the dog. "), 2, 0, refused},
		{"two long words", "/v1/messages", 512, long("a"), 2, 0, refused},
		{"sixteen long files", "/v1/messages", 512, long(`The quick brown fox jumps.\n`), 16, 0, refused},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := serve(t, "--memory", fmt.Sprint(c.mebibytes, "MiB"), "--cache-disk", "0")
			statuses := p.statuses(c.path, c.body(p), c.copies, c.delay)
			peak := mebibytes(p.memory("VmHWM"))
			t.Logf("statuses %v; peak resident memory %.0f MiB of a budget of %d", statuses, peak, c.mebibytes)
			if peak > maxPeak*float64(c.mebibytes) || slices.ContainsFunc(statuses, func(s int) bool { return !slices.Contains(c.allowed, s) }) {
				t.Errorf("want at most %v times the budget, and statuses among %v", maxPeak, c.allowed)
			}
		})
	}
}

// references stores an item, and returns a body that names it 17,000 times, just within the limit on references.
func references(p *process) string {
	_, reply, err := exchange(p.t.Context(), unshared, p.url+"/v1/responses",
		`{"input": "a", "guided_regex": "`+strings.Repeat("[a-z]{800}", 4)+`", "think": false}`)
	check(p.t, err)
	var stored struct{ Output []struct{ ID string } }
	if json.Unmarshal([]byte(reply), &stored) != nil || len(stored.Output) == 0 {
		p.t.Fatalf("no item in %s", reply)
	}
	item := fmt.Sprintf(`{"id":%q}`, stored.Output[0].ID)
	return `{"input": [` + strings.Repeat(item+",", 17_000-1) + item + "]}"
}

// costlyFormat is a union of bounded strings, all of which stay possible for a long time.
func costlyFormat(options int) object {
	union := make([]object, options)
	for i := range union {
		union[i] = object{"type": "string", "minLength": 200 + i, "maxLength": 300 + 2*i}
	}
	return object{"type": "json_schema", "json_schema": object{"strict": true, "schema": object{"anyOf": union}}}
}

func TestBudgetOfABystander(t *testing.T) {
	needBudgetFlag(t)
	const rounds = 9
	model, limit := *bystanderModel, 32
	if model == "" {
		model, limit = modeltest.Qwen35.GGUF(), 500
	}
	p := serveModel(t, model, "--cache-disk", "0", "--draft", "none")
	plain := fmt.Sprintf(`{"prompt": "Once upon a time", "max_tokens": %d, "ignore_eos": true, "seed": 1, "cache_prompt": false}`, limit)
	timed := func() time.Duration {
		began := time.Now()
		if status := p.statuses("/v1/completions", plain, 1, 0)[0]; status != http.StatusOK {
			t.Fatalf("the bystander got status %d", status)
		}
		return time.Since(began)
	}
	costly := question{fields: object{"messages": []object{{"role": "user", "content": "Tell a story."}}, "think": false, "response_format": costlyFormat(1000)}}

	var alone, beside []time.Duration
	for round := range rounds {
		alone = append(alone, timed())
		ctx, cancel := context.WithCancel(t.Context())
		var neighbour sync.WaitGroup
		before := p.metrics()["idem_generated_tokens_total"]
		neighbour.Go(func() {
			for ctx.Err() == nil {
				if status, reply, err := exchange(ctx, unshared, p.url+"/v1/chat/completions", costly.body(object{"seed": round})); err == nil && status != http.StatusOK {
					t.Errorf("the costly request got %s", reply)
					return
				}
			}
		})
		p.await("the costly request to be inside its string", func() bool { return t.Failed() || p.metrics()["idem_generated_tokens_total"] > before+3 })
		beside = append(beside, timed())
		cancel()
		neighbour.Wait()
		p.await("its end", func() bool { return p.metrics()["idem_sequences_running"] == 0 })
	}
	slices.Sort(alone)
	slices.Sort(beside)
	slowdown := beside[rounds/2].Seconds() / alone[rounds/2].Seconds()
	t.Logf("%d tokens take %v alone and %v beside the union, as medians of %d: %.2f times as long", limit, alone[rounds/2], beside[rounds/2], rounds, slowdown)
	if slowdown > maxSlowdown {
		t.Errorf("want at most %d times", maxSlowdown)
	}
}
