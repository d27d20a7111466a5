package pool

import "testing"

type probe func()

func (p probe) Task(int, int) { p() }

func TestABackgroundJobLeavesThePoolToOthersOnceTheyUseIt(t *testing.T) {
	p := New(1)
	b := p.Background()
	holdsPool := func() (holds bool) {
		err := b.Run(probe(func() {
			holds = !p.turn.TryLock()
			if !holds {
				p.turn.Unlock()
			}
		}), 1)
		if err != nil {
			t.Fatal(err)
		}
		return holds
	}
	for range 2 {
		if !holdsPool() {
			t.Error("it does not use an idle pool")
		}
	}
	if err := p.Run(probe(func() {}), 1); err != nil {
		t.Fatal(err)
	}
	if holdsPool() {
		t.Error("it holds a pool that another uses")
	}
}
