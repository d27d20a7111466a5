package engine

import (
	"errors"
	"log/slog"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/shard"
	"github.com/idem-llm/idem/internal/engine/disk"
	"github.com/idem-llm/idem/internal/engine/tier"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// twoCards spreads each program over a job of its own, with a card for each rank.
type twoCards struct {
	backend.Backend // measures
	cards           [2]*card
	dir             string // of rank 1
	following       sync.WaitGroup
}

func onTwoCards(t *testing.T, s subject) (subject, *twoCards) {
	b := &twoCards{cards: [2]*card{{Backend: s.backend}, {Backend: s.backend}}, dir: t.TempDir()}
	b.Backend = shard.NewBackend(shard.NewJob(shard.InProcess(2)[0]), b.cards[0])
	t.Cleanup(b.following.Wait)
	s.tested = b
	return s, b
}

func (b *twoCards) Compile(plan *backend.Plan, limits backend.Limits) (backend.Program, error) {
	links := shard.InProcess(2)
	b.following.Go(func() {
		share := must(shard.NewBackend(shard.NewJob(links[1]), b.cards[1]).Compile(plan, limits)).(*shard.Program)
		_ = share.Follow(func() { // rank 0 gets the same error
			tier.Follow(share, disk.Options{
				Dir: b.dir, Capacity: plenty, FreeDisk: func(string) (int64, error) { return plenty, nil }, Log: slog.New(slog.DiscardHandler),
			})
		})
	})
	return shard.NewBackend(shard.NewJob(links[0]), b.cards[0]).Compile(plan, limits)
}

func TestEachRankKeepsItsCardsStateInHostMemoryAndOnDisk(t *testing.T) {
	s, _ := onTwoCards(t, fixture(t, modeltest.Qwen35))
	c := tight(t.TempDir(), 1000)
	r := newRig(t, s, c)
	r.ask(text(1, 500))
	r.ask(text(2, 500))
	expect(t, "cached", r.ask(text(1, 500)).Cached, 499)
	expect(t, "from the host alone", r.Stats().HostReads > 0 && r.Stats().Disk.BytesRead == 0, true)
	r.close()
	expect(t, "restored", newRig(t, s, c).ask(text(2, 500)).Restored, 499)
}

func TestOneRanksCardMayBeFullOrLost(t *testing.T) {
	s, b := onTwoCards(t, fixture(t, modeltest.Qwen35))
	r := newRig(t, s, tight("", 1000))
	b.cards[1].taken.Store(plenty)
	if err := r.together(request(text(1, 100), 1))[0].err; !errors.Is(err, backend.ErrNoMemory) {
		t.Errorf("got %v", err)
	}
	b.cards[1].taken.Store(0)
	r.ask(text(1, 100))

	b.cards[1].lost.Store(true)
	if err := r.together(request(text(2, 100), 1))[0].err; !errors.Is(err, backend.ErrLost) {
		t.Errorf("got %v", err)
	}
	expectFailed(t, r, backend.ErrLost)
}
