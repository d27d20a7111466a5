package idem

import (
	"context"
	"errors"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
)

// Chat answers a conversation, rendered by the model's template. The spelling of a control token inside
// a message stays plain text. In other respects it is like Generate.
func (m *Model) Chat(ctx context.Context, conversation *Conversation, settings Settings) (*Stream, error) {
	if err := settings.check(&m.info); err != nil {
		return nil, err
	}
	if settings.Format.Kind != ResponseText {
		return nil, refuse("response_format", "Chat takes its format from Conversation.Response, and not from Settings.Format")
	}
	if err := m.refuseFarTooLong(false, conversation.texts()...); err != nil {
		return nil, err
	}
	turn, set, err := m.prepareTurn(ctx, conversation, settings.CacheSalt, m.farTooLong())
	if err != nil {
		return nil, err
	}
	m.warn(turn.Notes)
	return m.start(ctx, &settings, job{
		prompt:        turn.Tokens,
		images:        m.placeImages(turn, set, &settings),
		bytes:         int64(len(turn.Text)) + turn.GrammarBytes(),
		hints:         convertAll(turn.Hints, func(h chat.Hint) engine.Hint { return engine.Hint(h) }),
		hidden:        m.isStopToken, // other control tokens may be the parser's tags
		newParser:     func() parser { return turn.NewParser() },
		newConstraint: func() engine.Constraint { return turn.NewConstraint() },
		ended:         func() { m.warn(turn.Unenforced()) },
		answered:      m.anticipation(ctx, conversation, &settings),
	})
}

// Render returns the text and the tokens that Chat would continue, even if they do not fit the context.
// An image is there as its tokens, which Generate would read as text.
func (m *Model) Render(conversation *Conversation) (text string, tokens []int32, err error) {
	return m.RenderContext(context.Background(), conversation)
}

// RenderContext is Render for a request that may have to wait for memory, until ctx ends.
func (m *Model) RenderContext(ctx context.Context, conversation *Conversation) (text string, tokens []int32, err error) {
	turn, _, err := m.prepareTurn(ctx, conversation, "", 0)
	if err != nil {
		return "", nil, err
	}
	return turn.Text, turn.Tokens, nil
}

// WarmGrammars indexes the vocabulary for tools and response formats, which the first conversation with
// either would otherwise wait for. That takes about a tenth of a second for a large vocabulary.
func (m *Model) WarmGrammars() {
	if m.running.Codec != nil {
		m.running.Codec.Warm()
	}
}

func (m *Model) warn(notes []string) {
	for _, note := range notes {
		m.running.Log.Warn(note)
	}
}

// chatRequest applies the model's defaults to a conversation.
func (m *Model) chatRequest(c *Conversation) *chat.Request {
	req := c.request()
	req.Thinking.Mode = chat.ThinkingMode(m.defaults.thinking(c))
	return req
}

func (m *Model) prepareTurn(ctx context.Context, c *Conversation, salt string, maxTokens int) (*chat.Turn, imageSet, error) {
	if err := m.info.require(TaskGenerate); err != nil {
		return nil, nil, err
	}
	if m.running.Codec == nil {
		return nil, nil, refuse("messages", "%v; give one with --chat-template, or send a raw prompt", m.running.NoChat)
	}
	req := m.chatRequest(c)
	req.MaxTokens = maxTokens
	held := newCharges(ctx)
	defer held.release()
	set, err := m.readImages(ctx, c, req, salt, held)
	if err != nil {
		return nil, nil, err
	}
	peak := m.running.Codec.PeakBytes(req) + c.grammarPeak()
	turn, err := prepare(ctx, peak, len(c.Tools) > 0 || c.Response.Kind != ResponseText, func() (*chat.Turn, error) {
		turn, err := m.running.Codec.Prepare(req)
		if long, ok := errors.AsType[*chat.TooLongError](err); ok {
			return nil, &ContextError{Prompt: long.Tokens, Context: m.info.Context, Estimated: true}
		}
		return turn, err
	})
	return turn, set, err
}
