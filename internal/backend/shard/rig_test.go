package shard

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var limits = backend.Limits{Rows: 80, Logits: 16, Context: 192, Drafts: 4, Pages: 8, Slots: 4}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, v modeltest.Variant, quantize string) *backend.Plan {
	t.Helper()
	m, err := model.Open(v.Path, model.Options{Quantize: quantize, CacheType: v.CacheType})
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	if v.Drafter == "" {
		return m.Plan
	}
	d, err := m.OpenDrafter(v.Drafter)
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d.Plan
}

// localBackend gives the ranks different instruction sets and thread counts. Plain Go is slow, so it is
// for a rank that only large jobs have.
func localBackend(t *testing.T, rank int) backend.Backend {
	t.Helper()
	isas, _ := cpu.ISAs()
	options := cpu.Options{Threads: 1, ISA: isas[max(len(isas)-1-rank%2, 0)]}
	switch rank {
	case 6:
		options.ISA = isas[0]
	case 2:
		options.Threads = 2
	}
	b, err := cpu.New(options)
	check(t, err)
	return b
}

// team is the programs of a job in one process.
type team struct {
	*Program
	following sync.WaitGroup
	errs      []error // of each follower
}

func startTeam(t *testing.T, plan *backend.Plan, limits backend.Limits, ranks int, local func(*testing.T, int) backend.Backend) *team {
	t.Helper()
	links, team := InProcess(ranks), &team{errs: make([]error, ranks)}
	for rank := 1; rank < ranks; rank++ {
		b := NewBackend(NewJob(links[rank]), local(t, rank))
		team.following.Go(func() {
			var p backend.Program
			p, team.errs[rank] = b.Compile(plan, limits)
			if team.errs[rank] == nil {
				team.errs[rank] = p.(*Program).Follow(nil)
			}
		})
	}
	p, err := NewBackend(NewJob(links[0]), local(t, 0)).Compile(plan, limits)
	check(t, err)
	team.Program = p.(*Program)
	return team
}

func (m *team) stop() error {
	err := m.Close()
	m.following.Wait()
	return err
}

// exercise makes every kind of call that the engine does, and returns a digest of each pass's results.
func exercise(t *testing.T, p backend.Program, drafts bool) (digests []string) {
	t.Helper()
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]int32, limits.Context)
	for i := range tokens {
		tokens[i] = random.Int32N(323)
	}
	var outputs backend.Outputs
	pass := func(name string, batch backend.Batch) {
		t.Helper()
		check(t, p.Run(&batch, &outputs))
		h := sha256.New()
		for _, row := range slices.Concat(append(outputs.Results, outputs.Logits)...) {
			check(t, binary.Write(h, binary.LittleEndian, row))
		}
		digests = append(digests, fmt.Sprintf("%s: %d rows, %x", name, len(outputs.Logits), h.Sum(nil)[:8]))
	}
	runs := func(runs ...backend.Run) backend.Batch { return backend.Batch{Runs: runs} }
	first, second := []int{3, 1}, []int{3, 5}

	for n := range limits.Pages {
		check(t, p.Reserve(backend.Ref{Kind: backend.Page, N: n}))
		check(t, p.Reserve(backend.Ref{Kind: backend.Slot, N: n % limits.Slots}))
	}
	pass("no logits", runs(backend.Run{Tokens: tokens[:7], Pages: first, Slot: 1}))
	pass("prefill", runs(
		backend.Run{Tokens: tokens[7:75], Start: 7, Pages: first, Slot: 1, Logits: 3, Snapshots: []backend.Snapshot{{After: 62, Slot: 2}}},
		backend.Run{Tokens: tokens[100:105], Pages: []int{0}, Logits: 5},
	))
	p.Release(backend.Ref{Kind: backend.Page})
	p.Release(backend.Ref{Kind: backend.Slot})
	pass("warm", backend.Batch{PageCopies: []backend.Copy{{From: 1, To: 5}}, SlotCopies: []backend.Copy{{From: 2, To: 3}}, Runs: []backend.Run{
		{Tokens: tokens[110:113], Start: 69, Pages: second, Slot: 3, Logits: 1},
		{Tokens: tokens[75:80], Start: 75, Pages: first, Slot: 1, Logits: 5, Drafts: 4},
	}})
	check(t, p.Keep([]int{0, 2}))
	if drafts {
		pass("draft", backend.Batch{Entry: backend.DraftEntry, Runs: []backend.Run{{Tokens: tokens[120:123], Start: 78, Pages: first, Slot: 1, Logits: 2}}})
	}
	pass("decode", runs(backend.Run{Tokens: tokens[130:131], Start: 78, Pages: first, Slot: 1, Logits: 1}))
	return digests
}
