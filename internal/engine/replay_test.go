package engine

import (
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/idem-llm/idem/internal/model/modeltest"
)

var long = flag.Bool("long", false, "also run the conversations of 68,000 and 100,000 tokens on tiny real models, which takes minutes")

// replay plays agents that share a system prompt, and whose template rewrites every third answer.
// One turn in judgeEvery, and each agent's last, is compared with its cold run.
func replay(t *testing.T, r *rig, agents, turns, turnTokens, judgeEvery int) {
	const system, header = 300, 4
	var group sync.WaitGroup
	for agent := range agents {
		group.Go(func() {
			random := rand.New(rand.NewPCG(uint64(agent), 2))
			history, reusable := slices.Concat(text(96, system), text(agent, 1)), 0
			var hints []Hint
			for turn := range turns {
				prompt := slices.Concat(history, text(turn, header+1+random.IntN(2*turnTokens)))
				ask := request(prompt, 1+random.IntN(8), slices.Concat(hints, []Hint{{system, true}, {len(prompt) - header, true}})...)
				a := collect(ask, must(r.Submit(t.Context(), ask)))
				if a.err == nil && (turn == turns-1 || random.IntN(judgeEvery) == 0) {
					a.err = r.subject.judge(a)
				}
				if a.err != nil || a.Cached < reusable {
					t.Errorf("agent %d, turn %d: %d of %d reusable tokens cached (%v), error %v", agent, turn, a.Cached, reusable, a.Miss, a.err)
					return
				}
				history, reusable = a.history(), len(a.history())-1
				if turn%3 == 2 {
					history, reusable = edit(history, len(prompt)-2), len(prompt)-header
				}
				hints = append(hints, Hint{Position: len(history)})
			}
		})
	}
	group.Wait()
}

func TestEightAgentsPastTheBudgetLoseNothing(t *testing.T) {
	eachFake(t, func(t *testing.T, s subject) {
		r := newRig(t, s, setup{dir: t.TempDir(), context: 4000, pages: 100, slots: 10})
		replay(t, r, 8, 12, 150, 1)
		expect(t, "restored from disk", r.Stats().RestoredTokens > 0, true)
	})
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("a shorter replay covers the same ground")
	}
}

func TestAThousandTurnsOfThirtySixAgents(t *testing.T) {
	skipIfShort(t)
	for _, s := range []subject{fakeDense, fixture(t, modeltest.Qwen35)} {
		t.Run(s.name, func(t *testing.T) {
			r := newRig(t, s, setup{dir: t.TempDir(), context: 2000, pages: 250, slots: 60, noAudit: true})
			replay(t, r, 36, 28, 12, 30)
			expect(t, "turns", r.Stats().Requests, 1008)
			expect(t, "restored from disk", r.Stats().RestoredTokens > 0, true)
		})
	}
}

func TestAHundredThousandTokenConversation(t *testing.T) {
	skipIfShort(t)
	subjects := []subject{fakeHybrid, fakeDense}
	if *long {
		subjects = append(subjects, fixture(t, modeltest.Qwen35))
	}
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			r := newRig(t, s, setup{context: 131072, pages: 2100, slots: 30, noAudit: true})
			replay(t, r, 1, 110, 1000, 1<<30)
			expect(t, "past 100,000 tokens", r.longest() > 100000, true)
		})
	}
}
