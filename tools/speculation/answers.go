package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/audit/client"
)

// answer is one task's outcome. Its time runs from the first token to the last.
type answer struct {
	text                      string
	tokens, drafted, accepted int
	took                      time.Duration
}

// entrant is a way to answer.
type entrant struct {
	name   string
	ours   bool // must give the first entrant's answers
	answer func(t *task, seed int64) (answer, error)
}

func (b *bench) answers(ctx context.Context) (err error) {
	opts := b.opts
	opts.CacheDir, err = os.MkdirTemp("", "idem-speculation-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(opts.CacheDir)) }()
	opts.Context, opts.Parallel = b.depth+longestTask, 1

	var entrants []entrant
	for _, opts.Draft = range []string{idem.DraftNone, b.opts.Draft} {
		if err := b.fill(ctx, opts); err != nil {
			return err
		}
		m, loadErr := idem.Load(ctx, b.model, opts)
		if loadErr != nil {
			return loadErr
		}
		defer func() { err = errors.Join(err, m.Close()) }()
		// As in the idem command, readers need room beside the compute workers.
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), m.Info().Threads+2))
		entrants = append(entrants, entrant{opts.Draft, true, func(t *task, seed int64) (answer, error) { return ask(ctx, m, t, seed) }})
	}
	if b.peerURL != "" {
		peer, err := client.Connect(ctx, b.peerURL, "", "")
		if err != nil {
			return err
		}
		entrants = append(entrants, entrant{"peer", false, func(t *task, seed int64) (answer, error) { return askPeer(ctx, peer, t, seed) }})
	}
	for _, t := range b.tasks() {
		field := entrants
		if t.depth > 0 {
			field = entrants[:2]
		}
		if err := b.race(&t, field); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}

// fill leaves every prompt in the disk tier. A drafter without weights finds them there from plain decoding.
func (b *bench) fill(ctx context.Context, opts idem.Options) error {
	m, err := idem.Load(ctx, b.model, opts)
	if err != nil {
		return err
	}
	for _, t := range b.tasks() {
		t.maxTokens = 1
		if err == nil {
			_, err = ask(ctx, m, &t, 0)
		}
	}
	return errors.Join(err, m.Close())
}

func ask(ctx context.Context, m *idem.Model, t *task, seed int64) (answer, error) {
	stream, err := m.Generate(ctx, t.tokens(m), idem.Settings{
		MaxTokens: t.maxTokens, Temperature: &t.temperature, Seed: &seed, Stop: t.stop, IgnoreEOS: true,
	})
	if err != nil {
		return answer{}, err
	}
	reply, err := stream.Wait()
	u, text := reply.Usage, ""
	for _, token := range reply.Choices[0].Tokens {
		text += token.Text // unlike Choice.Text, this shows control tokens
	}
	return answer{text, u.GeneratedTokens, u.DraftedTokens, u.AcceptedTokens, u.GenerateTime}, err
}

func askPeer(ctx context.Context, peer *client.Client, t *task, seed int64) (answer, error) {
	began := time.Now()
	a, err := peer.Complete(ctx, client.Request{
		Form: client.FormRaw, Prompt: t.prompt, MaxTokens: t.maxTokens, Temperature: t.temperature, Seed: seed, Stop: t.stop,
		Stream: true, Extensions: client.Extensions{IgnoreEOS: true},
	})
	if err != nil {
		return answer{}, err
	}
	return answer{a.Text, a.GeneratedTokens, a.Drafted, a.Accepted, time.Since(began) - a.FirstToken}, nil
}

// race prints how the entrants do on a task. Each round has another of them go first.
func (b *bench) race(t *task, entrants []entrant) error {
	speeds, totals := make([][]float64, len(entrants)), make([]answer, len(entrants))
	answers := make([]answer, len(entrants))
	for round := range b.rounds {
		for turn := range entrants {
			i := (round + turn) % len(entrants)
			a, err := entrants[i].answer(t, int64(round+1))
			if err != nil {
				return fmt.Errorf("%s: %w", entrants[i].name, err)
			}
			answers[i], speeds[i] = a, append(speeds[i], float64(a.tokens-1)/a.took.Seconds())
			totals[i].tokens += a.tokens
			totals[i].drafted += a.drafted
			totals[i].accepted += a.accepted
		}
		for i, e := range entrants {
			if e.ours && (answers[i].text != answers[0].text || answers[i].tokens != answers[0].tokens) {
				return fmt.Errorf("the answers of %s and %s differ", e.name, entrants[0].name)
			}
		}
	}
	fmt.Fprintf(b.out, "\n%s at depth %d\tTOKENS/S\tAGAINST NONE\tTOKENS\tDRAFTED\tACCEPTED\n", t.name, t.depth)
	for i, e := range entrants {
		fmt.Fprintf(b.out, "%s\t%s\t%s\t%d\t%d\t%d", e.name, spread("%.1f", speeds[i]), spread("%.3f", ratios(speeds[i], speeds[0])),
			totals[i].tokens, totals[i].drafted, totals[i].accepted)
		if t.stop != nil {
			copied, all := copiedLines(answers[i].text)
			fmt.Fprintf(b.out, "\t%d of %d lines right", copied, all)
		}
		fmt.Fprintln(b.out)
	}
	return b.out.Flush()
}
