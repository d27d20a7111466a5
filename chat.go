package idem

import (
	"context"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
)

// Chat answers a conversation, rendered by the model's template. The spelling of a control token inside
// a message stays plain text. In other respects it is like Generate.
func (m *Model) Chat(ctx context.Context, conversation *Conversation, settings Settings) (*Stream, error) {
	turn, err := m.prepareTurn(conversation)
	if err != nil {
		return nil, err
	}
	m.warn(turn.Notes)
	hints := make([]engine.Hint, len(turn.Hints))
	for i, hint := range turn.Hints {
		hints[i] = engine.Hint(hint)
	}
	return m.start(ctx, &settings, job{
		prompt:        turn.Tokens,
		hints:         hints,
		hidden:        m.isStopToken, // other control tokens may be the parser's tags
		newParser:     func() parser { return turn.NewParser() },
		newConstraint: func() engine.Constraint { return turn.NewConstraint() },
		ended:         func() { m.warn(turn.Unenforced()) },
	})
}

// Render returns the text and the tokens that Chat would continue.
func (m *Model) Render(conversation *Conversation) (text string, tokens []int32, err error) {
	turn, err := m.prepareTurn(conversation)
	if err != nil {
		return "", nil, err
	}
	return turn.Text, turn.Tokens, nil
}

// WarmGrammars indexes the vocabulary for tools and response formats, which the first conversation with
// either would otherwise wait for. That takes about a tenth of a second for a large vocabulary.
func (m *Model) WarmGrammars() {
	if m.codec != nil {
		m.codec.Warm()
	}
}

func (m *Model) warn(notes []string) {
	for _, note := range notes {
		m.log.Warn(note)
	}
}

func (m *Model) prepareTurn(conversation *Conversation) (*chat.Turn, error) {
	if m.codec == nil {
		return nil, refuse("messages", "%v; give one with --chat-template, or send a raw prompt", m.noChat)
	}
	turn, err := m.codec.Prepare(conversation.request())
	return turn, publicError(err)
}
