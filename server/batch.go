package server

import (
	"context"
	"sync"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// progress is an answer under way: an *idem.Stream, or a batch of them.
type progress interface {
	Events() <-chan idem.Event
	Wait() (*idem.Reply, error)
}

// start submits a request, and notes its prompts and seed in the exchange. The caller cancels ctx in the end.
func (c *call) start(ctx context.Context, x *api.Exchange, request *api.Request) (progress, error) {
	request.Settings.EventsOnly = true // the encoders hold what they need, in less memory
	if request.Conversation != nil {
		request.Settings.Anticipate = true
		stream, err := x.Model.Chat(ctx, request.Conversation, request.Settings)
		if err != nil {
			return nil, err
		}
		x.Prompts, x.Seed = [][]int32{stream.Prompt}, stream.Seed
		return stream, nil
	}
	// One prompt is the model's to refuse. A 429 would invite retries that cannot succeed.
	if prompts, n := len(request.Prompts), request.Settings.Choices; prompts > 1 && prompts*n > x.Model.Info().Capacity {
		return nil, api.Invalid("prompt", "%d prompts with n = %d are more sequences than can run or wait; send fewer or raise --queue", prompts, n)
	}
	b := &batch{events: make(chan idem.Event, batchBuffer)}
	b.ctx, b.cancel = context.WithCancelCause(ctx)
	settings := request.Settings
	for _, prompt := range request.Prompts {
		stream, err := c.generate(b.ctx, prompt, settings)
		if err != nil {
			return nil, err
		}
		x.Cut = x.Cut || stream.Cut
		settings.Seed = &stream.Seed // so that each prompt gets the answer that it would get alone
		x.Prompts, x.Seed, b.streams = append(x.Prompts, stream.Prompt), stream.Seed, append(b.streams, stream)
	}
	if len(b.streams) == 1 {
		return b.streams[0], nil
	}
	go b.merge(settings.Choices)
	return b, nil
}

func (c *call) generate(ctx context.Context, prompt api.Prompt, settings idem.Settings) (*idem.Stream, error) {
	switch {
	case prompt.Gap != nil:
		return c.model.Infill(ctx, prompt.Gap, settings)
	case prompt.Tokens != nil:
		return c.model.Generate(ctx, prompt.Tokens, settings)
	case !prompt.NoBOS:
		return c.model.GenerateText(ctx, prompt.Text, settings)
	}
	tokens, err := c.tokenize(prompt.Text, false)
	if err != nil {
		return nil, err
	}
	return c.model.Generate(ctx, tokens, settings)
}

// batchBuffer lets events that are already waiting share one write.
const batchBuffer = 64

// batch is the answers to several prompts, with their choices numbered through. The first to fail stops the others.
type batch struct {
	streams []*idem.Stream
	events  chan idem.Event
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

func (b *batch) merge(choices int) {
	defer close(b.events)
	var running sync.WaitGroup
	for i, stream := range b.streams {
		running.Go(func() {
			for event := range stream.Events() {
				event.Choice += i * choices
				select {
				case b.events <- event:
				case <-b.ctx.Done():
				}
			}
			if _, err := stream.Wait(); err != nil {
				b.cancel(err)
			}
		})
	}
	running.Wait()
}

func (b *batch) Events() <-chan idem.Event { return b.events }

func (b *batch) Wait() (*idem.Reply, error) {
	for range b.events {
	}
	var all idem.Reply
	for _, stream := range b.streams {
		reply, _ := stream.Wait() // merge has made the first error the context's cause
		all.Choices = append(all.Choices, reply.Choices...)
		addUsage(&all.Usage, reply.Usage)
	}
	return &all, context.Cause(b.ctx)
}

// addUsage sums counts, and keeps the longest of times that ran side by side.
func addUsage(sum *idem.Usage, u idem.Usage) {
	sum.PromptTokens += u.PromptTokens
	sum.CachedTokens += u.CachedTokens
	sum.ComputedTokens += u.ComputedTokens
	sum.GeneratedTokens += u.GeneratedTokens
	sum.DraftedTokens += u.DraftedTokens
	sum.AcceptedTokens += u.AcceptedTokens
	sum.QueueTime = max(sum.QueueTime, u.QueueTime)
	sum.PromptTime = max(sum.PromptTime, u.PromptTime)
	sum.GenerateTime = max(sum.GenerateTime, u.GenerateTime)
	sum.CacheMiss = u.CacheMiss
}
