//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var (
	length = flag.Duration("soak", 0, "how long to soak; 0 skips it")
	pace   = flag.Duration("pace", 0, "the least time from one round of requests to the next")
	seed   = flag.Uint64("seed", 1, "seeds the clients and the kills")
)

const (
	clients = 64
	// stateBytes is too little even for the sequences of one pass, let alone for all that the clients use.
	stateBytes = 480 << 10
	maxChunk   = 64
)

// soak plays rounds, in each of which all clients send at once.
type soak struct {
	t         *testing.T
	budget    int64
	machine   *machine
	random    *rand.Rand
	transport *http.Transport
	clients   []*client

	rounds, servers int
	peak            int64
	counters        map[string]float64 // of all servers together

	mu       sync.Mutex
	outcomes map[outcome]int
}

func TestSoak(t *testing.T) {
	if *length == 0 {
		t.Skip("give a length, such as -soak 20m")
	}
	if *outerMounts == "" && runApart(t) {
		return
	}
	all, budget := answerAlone(t), tightBudget(t)
	s := &soak{
		t: t, budget: budget, machine: newMachine(t, budget), random: rand.New(rand.NewPCG(*seed, 0)), transport: &http.Transport{MaxIdleConnsPerHost: clients},
		counters: map[string]float64{}, outcomes: map[outcome]int{},
	}
	for i := range uint64(clients) {
		s.clients = append(s.clients, &client{&http.Client{Transport: s.transport}, rand.New(rand.NewPCG(*seed, 1+i)), all})
	}
	began := time.Now()
	s.endure(began.Add(*length * 3 / 4))
	s.restart(began.Add(*length))
	s.conclude()
}

// engineFlags are those that the memory plan depends on.
func engineFlags(threads, chunk int) []string {
	return []string{"--context", "1024", "--draft", "ngram", "--threads", fmt.Sprint(threads), "--chunk", fmt.Sprint(chunk)}
}

// tightBudget lowers the budget until a server's plan leaves about stateBytes. That takes several steps,
// since what it sets aside shrinks with the state.
func tightBudget(t *testing.T) int64 {
	for budget := int64(128 << 20); ; {
		p := serve(t, append(engineFlags(2, maxChunk), "--cache-disk", "0", "--memory", fmt.Sprint(budget))...)
		var status struct{ Memory struct{ State int64 } }
		check(t, json.Unmarshal(p.get("/status"), &status))
		p.kill()
		if status.Memory.State < stateBytes+4<<10 {
			return budget
		}
		budget -= status.Memory.State - stateBytes
	}
}

func answerAlone(t *testing.T) []*question {
	p := serve(t, "--cache-disk", "0", "--parallel", "1", "--draft", "none", "--threads", "1")
	defer p.kill()
	all := questions()
	for _, q := range all {
		_, reply, err := exchange(t.Context(), unshared, p.url+q.path, q.body(object{"cache_prompt": false}))
		q.digests = digestPattern.FindAllString(reply, -1)
		if len(q.digests) == 0 {
			t.Fatalf("no digest in %q: %v", reply, err)
		}
	}
	return all
}

// start starts a server, each one with settings of its own, on the cache that the last one left.
func (s *soak) start() *process {
	s.servers++
	return serve(s.t, append(engineFlags(2-s.servers%2, maxChunk/2+s.random.IntN(maxChunk/2)),
		"--memory", fmt.Sprint(s.budget>>10, "KiB"), "--queue", "48", "--drain", "50ms",
		"--cache-dir", filepath.Join(s.machine.disk, "the cache"), "--cache-disk", "16MiB")...)
}

// round has every client act once. If stop is not nil, it is called when some of them are done.
func (s *soak) round(p *process, stop func()) {
	defer func(next time.Time) { time.Sleep(time.Until(next)) }(time.Now().Add(*pace))
	s.rounds++
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	var done atomic.Int64
	var stopped atomic.Bool
	for _, c := range s.clients {
		go func() {
			defer done.Add(1)
			outcome, err := c.act(ctx, p.url, s.rounds)
			if err != nil && (outcome != cutOff || !stopped.Load()) {
				s.t.Errorf("round %d: %v", s.rounds, err)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.outcomes[outcome]++
		}()
	}
	if stop != nil {
		some := clients/2 + s.random.Int64N(clients/3)
		p.await("some replies", func() bool { return done.Load() >= some })
		s.account(p)
		stopped.Store(true)
		stop()
		for done.Load() < clients { // with the server gone, nothing can hold them
			time.Sleep(time.Millisecond)
		}
	}
	p.await("all replies", func() bool { return done.Load() == clients })
}

// endure keeps one server running through faults, and checks that nothing in it grows.
func (s *soak) endure(until time.Time) {
	p := s.start()
	faults := s.machine.faults()
	fresh := p.metrics()
	var resident []int64
	for i := 0; time.Now().Before(until) || i < 3*len(faults); i++ {
		if i%3 == 2 {
			undo := faults[i/3%len(faults)](p)
			s.round(p, nil)
			undo()
		} else {
			s.round(p, nil)
		}
		p.await("goroutines, files, sequences and charges to fall to their numbers at the start", func() bool {
			s.transport.CloseIdleConnections()
			now := p.metrics()
			return !slices.ContainsFunc([]string{"go_goroutines", "process_open_fds", "idem_sequences_running", "idem_sequences_waiting", "idem_request_bytes"},
				func(name string) bool { return now[name] > fresh[name] })
		})
		resident = append(resident, p.memory("VmRSS"))
	}
	third := len(resident) / 3
	middle, last := mean(resident[third:2*third]), mean(resident[2*third:])
	s.t.Logf("one server, %d rounds: %v goroutines at rest after each; mean resident memory by thirds %.1f, %.1f and %.1f MiB",
		len(resident), fresh["go_goroutines"], mebibytes(mean(resident[:third])), mebibytes(middle), mebibytes(last))
	// The garbage collector moves a single reading by several MiB, and a mean of many by less.
	if mebibytes(last-middle) > 1+16/math.Sqrt(float64(third)) {
		s.t.Error("resident memory grows")
	}
	s.account(p)
	p.signal(syscall.SIGTERM)
	p.succeed()
}

// restart stops server after server in the middle of a round, in each way in turn.
func (s *soak) restart(until time.Time) {
	stops := []func(*process){
		(*process).kill,
		func(p *process) {
			p.signal(syscall.SIGTERM)
			p.succeed()
		},
		func(p *process) {
			p.signal(syscall.SIGTERM)
			p.awaitLog("stopping")
			p.signal(syscall.SIGINT)
			p.wait()
		},
	}
	for i := 0; time.Now().Before(until) || i <= len(stops); i++ {
		p := s.start()
		s.round(p, nil)
		s.round(p, func() { stops[i%len(stops)](p) })
	}
}

// account takes a server's figures, shortly before its end.
func (s *soak) account(p *process) {
	s.peak = max(s.peak, p.memory("VmHWM"))
	for name, value := range p.metrics() {
		if name, ok := strings.CutSuffix(strings.TrimPrefix(name, "idem_"), "_total"); ok {
			s.counters[name] += value
		}
	}
	if log := p.printed(); strings.Contains(log, "level=ERROR") {
		s.t.Errorf("idem printed:\n%s", log)
	}
}

func (s *soak) conclude() {
	s.t.Logf("%d rounds on %d servers; peak resident memory %.1f MiB of a budget of %.1f", s.rounds, s.servers, mebibytes(s.peak), mebibytes(s.budget))
	if s.peak > s.budget {
		s.t.Error("memory left the plan")
	}
	for _, o := range slices.Sorted(maps.Keys(s.outcomes)) {
		s.t.Logf("%9d %s", s.outcomes[o], o)
	}
	// A soak in which these never happened has proved nothing.
	for _, name := range []string{
		"sequences_cancelled", "prompt_tokens_cached", "prompt_tokens_restored", "evicted_pages", "draft_tokens_accepted", "disk_write_errors",
		"preemptions",
	} {
		s.t.Logf("%9.0f %s", s.counters[name], name)
		if s.counters[name] == 0 {
			s.t.Errorf("%s is 0", name)
		}
	}
	// A dropped file is one that a kill or a full disk left cut under its final name.
	for _, name := range []string{"sequences_failed", "disk_dropped_files"} {
		if s.counters[name] > 0 {
			s.t.Errorf("%s is %v", name, s.counters[name])
		}
	}
}

func mean(values []int64) (sum int64) {
	for _, v := range values {
		sum += v
	}
	return sum / int64(len(values))
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }
