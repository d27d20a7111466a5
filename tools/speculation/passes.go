package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idem-llm/idem/internal/backend"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model"
)

const (
	passDepth   = 128 // tokens before each timed pass
	passRepeats = 16  // passes of each size in a round
	mostRows    = 16
)

// passes times passes that verify and keep all their rows. It drives the backend itself, since no request
// can dictate their size.
func (b *bench) passes() (err error) {
	m, err := model.Open(b.model, model.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	executor, err := cpu.New(cpu.Options{Threads: b.opts.Threads, ISA: b.opts.ISA})
	if err != nil {
		return err
	}
	tokens, pages := make([]int32, passDepth+mostRows), make([]int, passDepth/backend.PageTokens+1)
	for i := range tokens {
		tokens[i], pages[i/backend.PageTokens] = int32(i*7919%m.Vocab), i/backend.PageTokens
	}
	program, err := executor.Compile(m.Plan, backend.Limits{
		Rows: passDepth, Logits: mostRows, Drafts: mostRows - 1, Context: len(tokens), Pages: len(pages), Slots: 1,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()
	var outputs backend.Outputs
	if err := program.Run(&backend.Batch{Runs: []backend.Run{{Tokens: tokens[:passDepth], Pages: pages, Logits: 1}}}, &outputs); err != nil {
		return err
	}

	sizes := []int{1, 2, 4, 8, mostRows}
	milliseconds := make([][]float64, len(sizes))
	for range b.rounds {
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
					return err
				}
				times[i] = append(times[i], time.Since(began))
			}
		}
		for i := range sizes {
			slices.Sort(times[i])
			milliseconds[i] = append(milliseconds[i], 1000*times[i][passRepeats/2].Seconds())
		}
	}
	fmt.Fprintf(b.out, "%s, %d threads, %d rounds\n\nROWS\tMS\tAGAINST ONE ROW\n", executor.ISA(), executor.Threads(), b.rounds)
	for i, rows := range sizes {
		fmt.Fprintf(b.out, "%d\t%s\t%s\n", rows, spread("%.2f", milliseconds[i]), spread("%.2f", ratios(milliseconds[i], milliseconds[0])))
	}
	return b.out.Flush()
}
