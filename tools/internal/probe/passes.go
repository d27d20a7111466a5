package probe

import (
	"errors"
	"slices"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/model"
)

const (
	passDepth   = 128 // tokens before each timed pass
	passRepeats = 16  // passes of each size in a round
)

// PassTimes times passes that verify and keep all their rows, and gives each size's median of each round, in
// milliseconds. It drives the backend itself, since no request can dictate their size.
func PassTimes(b backend.Backend, m *model.Model, sizes []int, rounds int) (milliseconds [][]float64, err error) {
	most := slices.Max(sizes)
	tokens, pages := make([]int32, passDepth+most), make([]int, passDepth/backend.PageTokens+1)
	program, err := b.Compile(m.Plan, backend.Limits{
		Rows: passDepth, Logits: most, Drafts: most - 1, Context: len(tokens), Pages: len(pages), Slots: 1,
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, program.Close()) }()
	for i := range tokens {
		tokens[i] = int32(i * 7919 % m.Vocab)
	}
	err = program.Reserve(backend.Ref{Kind: backend.Slot})
	for i := range pages {
		pages[i], err = i, errors.Join(err, program.Reserve(backend.Ref{Kind: backend.Page, N: i}))
	}
	var outputs backend.Outputs
	if err == nil {
		err = program.Run(&backend.Batch{Runs: []backend.Run{{Tokens: tokens[:passDepth], Pages: pages, Logits: 1}}}, &outputs)
	}
	if err != nil {
		return nil, err
	}

	milliseconds = make([][]float64, len(sizes))
	for range rounds {
		times := make([][]time.Duration, len(sizes))
		for range passRepeats {
			for i, rows := range sizes {
				run := backend.Run{Tokens: tokens[passDepth:][:rows], Start: passDepth, Pages: pages, Logits: rows, Drafts: rows - 1}
				began := time.Now()
				err := program.Run(&backend.Batch{Runs: []backend.Run{run}}, &outputs)
				if err == nil && run.Drafts > 0 {
					err = program.Keep([]int{run.Drafts})
				}
				if err != nil {
					return nil, err
				}
				times[i] = append(times[i], time.Since(began))
			}
		}
		for i := range sizes {
			slices.Sort(times[i])
			milliseconds[i] = append(milliseconds[i], 1000*times[i][passRepeats/2].Seconds())
		}
	}
	return milliseconds, nil
}
