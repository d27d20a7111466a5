package idem

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/idem-llm/idem/internal/base/quota"
)

// What a request holds, in bytes.
const (
	renderingBytes = 16       // at the peak of tokenising, for each byte: one long word takes that, and code 4
	schemaBytes    = 32       // the same, for each byte of a tool or format that becomes a grammar
	choiceBytes    = 16 << 10 // the goroutine, sampler and parsers of a choice
	tokenBytes     = 48       // a Token
	deltaBytes     = 208      // a Delta in a growing list
	growthBytes    = 16 << 10 // what a reply takes at a time
)

// charges is what one call has taken from the account of the server's request that it serves. Other callers
// have no account, and so no limit. The engine charges for tokens that wait to be read.
type charges struct {
	account *quota.Account

	mu          sync.Mutex
	taken, used int64
}

func newCharges(ctx context.Context) *charges { return &charges{account: quota.From(ctx)} }

// add waits until more bytes may be used.
func (c *charges) add(ctx context.Context, bytes int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if lack := c.used + bytes - c.taken; lack > 0 {
		more := max(lack, growthBytes)
		if err := c.account.Take(ctx, more); err != nil {
			return err
		}
		c.taken += more
	}
	c.used += bytes
	return nil
}

// release gives everything back, once nothing more is added.
func (c *charges) release() { c.account.Give(c.taken) }

// texts returns what any rendering of the conversation shows.
func (c *Conversation) texts() (shown []string) {
	for _, m := range c.Messages {
		for _, part := range m.Content {
			// An answer that starts with a tag may start with reasoning, which templates drop.
			if text := strings.TrimSpace(part.Text); part.Media == "" && (m.Role != Assistant || !strings.HasPrefix(text, "<")) {
				shown = append(shown, text)
			}
		}
	}
	return shown
}

// grammarPeak is the bytes that making the conversation's grammar may take.
func (c *Conversation) grammarPeak() int64 {
	peak := c.Response.peak()
	for _, t := range c.Tools {
		peak += int64(len(t.Parameters.String())) * schemaBytes
	}
	return peak
}

// peak is the bytes that making the format's grammar may take.
func (f *ResponseFormat) peak() int64 {
	size := len(f.Schema.String()) + len(f.Pattern)
	for _, choice := range f.Choices {
		size += len(choice)
	}
	return int64(size) * schemaBytes
}

// farTooLong is the tokens past which a prompt is refused without an exact count.
func (m *Model) farTooLong() int { return 2 * m.info.Context }

// refuseFarTooLong tokenises no more of the texts than it takes to tell.
func (m *Model) refuseFarTooLong(special bool, texts ...string) error {
	if tokens, exceeds := m.running.Tokenizer.Exceeds(m.farTooLong(), special, texts...); exceeds {
		return &ContextError{Prompt: tokens, Context: m.info.Context, Estimated: true}
	}
	return nil
}

// compiling bounds the grammars that are being made, since the memory that one takes is known only afterwards.
var compiling = semaphore.NewWeighted(2)

// prepare does work that takes peak bytes while it lasts, and may make a grammar.
func prepare[T any](ctx context.Context, peak int64, grammar bool, work func() (T, error)) (result T, err error) {
	account := quota.From(ctx)
	if err := account.Take(ctx, peak); err != nil {
		return result, err
	}
	defer account.Give(peak)
	if grammar && account != nil {
		if err := compiling.Acquire(ctx, 1); err != nil {
			return result, err
		}
		defer compiling.Release(1)
	}
	result, err = work()
	return result, publicError(err)
}
