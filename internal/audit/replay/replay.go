// Package replay plays the conversations of agents against a server, and measures how much of their
// histories it computes again.
package replay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/idem-llm/idem/internal/audit/client"
)

// Options say how to play a trace.
type Options struct {
	Concurrency int // most turns in flight; at least 1
	Form        client.Form
	// FeedBack puts the server's own answers into the histories. Two servers then get different work.
	FeedBack bool
	Progress func(done int) // if set, is called after each turn
}

// agent is one conversation in play.
type agent struct {
	turns   []int // those to come, as indexes into the trace
	played  int
	history []client.Message
	prompts []prompt // the earlier ones that the history still starts with, shortest first
	answer  *client.Answer
}

// prompt is the size of a request.
type prompt struct{ messages, tokens int }

// outcome is a turn that was played.
type outcome struct {
	*client.Answer
	maxTokens int
	// shortest and longest are the tokens of the agent's earlier prompts that this one starts with, or 0.
	shortest, longest int
}

// Run plays a trace. Each agent waits for its answer, and a free place goes to the earliest turn of an
// agent that is not waiting. The first error ends the run.
func Run(ctx context.Context, c *client.Client, trace *Trace, opts Options) (*Report, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ready := agentsOf(trace)
	report := &Report{Model: c.Model(), Agents: len(ready), Concurrency: min(opts.Concurrency, len(ready))}
	outcomes, returned := make([]outcome, len(trace.Turns)), make(chan *agent)
	began := time.Now()
	for flying, done := 0, 0; ; {
		for ; flying < opts.Concurrency && len(ready) > 0 && ctx.Err() == nil; flying++ {
			a := ready[0]
			i := a.turns[0]
			ready, a.turns = ready[1:], a.turns[1:]
			go func() {
				var err error
				outcomes[i], err = a.play(ctx, c, trace, &trace.Turns[i], opts)
				if err != nil {
					cancel(fmt.Errorf("turn %d of %.40q: %w", a.played, trace.Turns[i].Agent, err))
				}
				returned <- a
			}()
		}
		if flying == 0 {
			break
		}
		if a := <-returned; len(a.turns) > 0 {
			at, _ := slices.BinarySearchFunc(ready, a.turns[0], func(other *agent, turn int) int { return other.turns[0] - turn })
			ready = slices.Insert(ready, at, a)
		}
		flying, done = flying-1, done+1
		if opts.Progress != nil && ctx.Err() == nil {
			opts.Progress(done)
		}
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	report.sum(outcomes, time.Since(began))
	return report, nil
}

// agentsOf returns the agents in the order of their first turns.
func agentsOf(trace *Trace) []*agent {
	var agents []*agent
	byName := map[string]*agent{}
	for i, turn := range trace.Turns {
		a := byName[turn.Agent]
		if a == nil {
			a = &agent{}
			byName[turn.Agent], agents = a, append(agents, a)
		}
		a.turns = append(a.turns, i)
	}
	return agents
}

func (a *agent) play(ctx context.Context, c *client.Client, trace *Trace, turn *Turn, opts Options) (o outcome, err error) {
	a.played++
	var untouched int
	a.history, untouched = turn.apply(a.history)
	if opts.FeedBack && a.answer != nil && len(turn.Append) > 0 && turn.Append[0].Role == "assistant" {
		reply := &a.history[len(a.history)-len(turn.Append)]
		reply.Content, reply.Reasoning = a.answer.Text, a.answer.Reasoning
	}
	messages := a.history
	if trace.System != "" {
		messages = slices.Concat([]client.Message{{Role: "system", Content: trace.System}}, messages)
	}
	// With no end token and no call to end it, an answer is as long on one server as on another.
	a.answer, err = c.Complete(ctx, client.Request{
		Form: opts.Form, Messages: messages, Tools: trace.Tools, NoCalls: true, MaxTokens: turn.MaxTokens, Stream: true,
		Extensions: client.Extensions{IgnoreEOS: true, CachePrompt: new(true)},
	})
	if err != nil {
		return o, err
	}
	o = outcome{Answer: a.answer, maxTokens: turn.MaxTokens}
	a.prompts = slices.DeleteFunc(a.prompts, func(p prompt) bool { return p.messages > untouched })
	if n := len(a.prompts); n > 0 {
		o.shortest, o.longest = a.prompts[0].tokens, a.prompts[n-1].tokens
	}
	a.prompts = append(a.prompts, prompt{len(a.history), a.answer.PromptTokens})
	return o, nil
}
