package idem

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/engine/script"
	"github.com/idem-llm/idem/internal/text/chat"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

const (
	// seedRange keeps a picked seed exact in clients that read JSON numbers as float64.
	seedRange = 1 << 53
	// eventBuffer lets a reader that fell behind take several events at once.
	eventBuffer = 64
)

// Generate continues a prompt, such as one from Tokenize. It fails at once with a *RequestError, a
// *ContextError, ErrBusy or ErrClosed. Cancelling ctx ends the answer. Neither the prompt nor what the
// settings point to may change until then.
func (m *Model) Generate(ctx context.Context, prompt []int32, settings Settings) (*Stream, error) {
	return m.start(ctx, &settings, job{
		prompt:        prompt,
		hidden:        func(token int32) bool { return m.tokenizer.IsControl(token) || m.isStopToken(token) },
		newParser:     func() parser { return plainText{} },
		newConstraint: func() engine.Constraint { return nil },
		ended:         func() {},
	})
}

// job is a prompt and the way to read what follows it.
type job struct {
	prompt        []int32
	hints         []engine.Hint
	hidden        func(token int32) bool
	newParser     func() parser
	newConstraint func() engine.Constraint
	ended         func()
}

// start submits one engine request for each choice.
func (m *Model) start(ctx context.Context, settings *Settings, j job) (*Stream, error) {
	if err := settings.check(); err != nil {
		return nil, err
	}
	if settings.Choices > m.info.Capacity { // ErrBusy would invite retries that cannot succeed
		return nil, refuse("n", "n is %d, but at most %d sequences can run or wait; lower it or raise --queue", settings.Choices, m.info.Capacity)
	}
	stream := &Stream{
		Prompt: j.prompt,
		Seed:   valueOr(settings.Seed, rand.Int64N(seedRange)),
		events: make(chan Event, eventBuffer),
	}
	ctx, cancel := context.WithCancelCause(ctx)
	readers := make([]*choiceReader, cmp.Or(settings.Choices, 1))
	for i := range readers {
		request := m.request(ctx, settings, j)
		request.Seed, request.Choice = uint64(stream.Seed), i
		tokens, err := m.engine.Submit(ctx, request)
		if err != nil {
			cancel(err)
			return nil, publicError(err)
		}
		readers[i] = &choiceReader{
			index: i, tokens: tokens, tokenizer: m.tokenizer, stopTokens: request.StopTokens,
			filter: m.newFilter(settings, j), parser: j.newParser(),
		}
	}
	go func() {
		defer close(stream.events)
		stream.collect(ctx, cancel, readers)
		j.ended()
	}()
	return stream, nil
}

func (m *Model) request(ctx context.Context, settings *Settings, j job) engine.Request {
	request := engine.Request{
		Prompt:      j.prompt,
		MaxTokens:   settings.MaxTokens,
		Sampling:    settings.sampling(m.info.Sampling),
		Constraint:  j.newConstraint(),
		Logprobs:    settings.Logprobs || settings.TopLogprobs > 0,
		TopLogprobs: settings.TopLogprobs,
		Digest:      settings.Digest,
		Hints:       j.hints,
		NoCache:     settings.NoCache,
		CacheSalt:   settings.CacheSalt,
	}
	if !settings.IgnoreEOS {
		request.StopTokens = m.stopTokens
	}
	if len(settings.Stop) > 0 {
		// The step loop runs a filter of its own: were it told by the reader, it would draw a number of
		// further tokens that depends on timing.
		filter := m.newFilter(settings, j)
		request.Stop = func(token int32) bool {
			filter.next(token)
			return filter.stop != ""
		}
	}
	if settings.Logits != nil {
		request.Logits = logitsWriter(settings.Logits)
	}
	if text, ok := script.From(ctx); ok {
		tokens := slices.Concat(m.tokenizer.Encode(text, tokenizer.Options{Special: true}), m.stopTokens[:1])
		request.Constraint = script.Force(tokens, m.info.Vocabulary, request.Constraint)
	}
	return request
}

func (m *Model) newFilter(settings *Settings, j job) *textFilter {
	return &textFilter{decoder: m.tokenizer.NewDecoder(), hidden: j.hidden, stops: settings.Stop}
}

func logitsWriter(w io.Writer) func([]float32) error {
	return func(row []float32) error {
		if err := binary.Write(w, binary.LittleEndian, row); err != nil {
			return fmt.Errorf("writing logits: %w", err)
		}
		return nil
	}
}

// collect reads all choices to their ends. The first to fail stops the others.
func (s *Stream) collect(ctx context.Context, cancel context.CancelCauseFunc, readers []*choiceReader) {
	defer cancel(nil)
	send := func(e Event) {
		select {
		case s.events <- e:
		case <-ctx.Done():
		}
	}
	var running sync.WaitGroup
	for _, r := range readers {
		running.Go(func() {
			if err := r.read(send); err != nil {
				cancel(err)
			}
		})
	}
	running.Wait()
	s.err = context.Cause(ctx)

	// The choice that found least in the cache is the one that computed the prompt for the others.
	first := slices.MinFunc(readers, func(a, b *choiceReader) int { return a.result.Cached - b.result.Cached }).result
	usage := Usage{
		PromptTokens: len(s.Prompt), CachedTokens: first.Cached, ComputedTokens: first.Computed,
		CacheMiss: first.Miss.String(), QueueTime: first.QueueTime, PromptTime: first.PromptTime,
	}
	for _, r := range readers {
		usage.GeneratedTokens += r.result.Generated
		usage.DraftedTokens += r.result.Drafted
		usage.AcceptedTokens += r.result.Accepted
		usage.GenerateTime = max(usage.GenerateTime, r.result.GenerateTime)
		s.reply.Choices = append(s.reply.Choices, r.choice)
	}
	s.reply.Usage = usage
}

// parser sorts an answer's text into reasoning, text and calls.
type parser interface {
	Write(text string) []chat.Event
	Close(cutByLimit bool) ([]chat.Event, chat.Finish)
}

// plainText is the parser of a raw completion.
type plainText struct{}

func (plainText) Write(text string) []chat.Event {
	if text == "" {
		return nil
	}
	return []chat.Event{{Kind: chat.TextDelta, Text: text}}
}

func (plainText) Close(cutByLimit bool) ([]chat.Event, chat.Finish) {
	if cutByLimit {
		return nil, chat.FinishLength
	}
	return nil, chat.FinishStop
}
