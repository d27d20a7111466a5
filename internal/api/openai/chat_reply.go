package openai

import (
	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

const callPrefix = "call_"

type message struct {
	Role             idem.Role  `json:"role"`
	Content          *string    `json:"content"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

type delta struct {
	Role             idem.Role  `json:"role,omitempty"`
	Content          *string    `json:"content,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int     `json:"index,omitempty"` // in a stream
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type,omitempty"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

type chatEncoder struct{ encoder }

func newChatEncoder(x *api.Exchange, fields *commonFields, settings *idem.Settings) *chatEncoder {
	return &chatEncoder{newEncoder(x, fields, settings, "chatcmpl-", "chat.completion.chunk", choice{Delta: &delta{}})}
}

// Whole implements api.Encoder.
func (e *chatEncoder) Whole(reply *idem.Reply) any {
	choices := make([]choice, len(reply.Choices))
	for i := range choices {
		whole := &reply.Choices[i]
		m := &message{Role: idem.Assistant, ReasoningContent: whole.Reasoning}
		if whole.Text != "" || len(whole.ToolCalls) == 0 {
			m.Content = &whole.Text
		}
		for index, call := range whole.ToolCalls {
			m.ToolCalls = append(m.ToolCalls, e.call(i, index, call))
		}
		choices[i] = e.finished(e.withTokens(choice{Message: m}, whole.Tokens), i, whole)
	}
	body := e.summed(e.chunk(choices...), reply.Usage)
	body.Object = "chat.completion"
	return body
}

// Start implements api.Encoder.
func (e *chatEncoder) Start(w *api.EventWriter) {
	for i := range e.settings.Choices {
		w.Send("", e.chunk(choice{Index: i, Delta: &delta{Role: idem.Assistant, Content: new("")}}))
	}
}

// Event implements api.Encoder. Each delta gets its own chunk, since clients merge two pieces of one
// call within a chunk wrongly.
func (e *chatEncoder) Event(w *api.EventWriter, event idem.Event) {
	tokens := e.reportedTokens(event)
	send := func(d *delta) {
		w.Send("", e.chunk(e.withTokens(choice{Index: event.Choice, Delta: d}, tokens)))
		tokens = nil
	}
	for _, d := range event.Deltas {
		switch d.Kind {
		case idem.ReasoningDelta:
			send(&delta{ReasoningContent: d.Text})
		case idem.TextDelta:
			send(&delta{Content: &d.Text})
		case idem.CallStart:
			call := e.call(event.Choice, d.Index, d.Call)
			call.Index = &d.Index
			send(&delta{ToolCalls: []toolCall{call}})
		case idem.CallDelta:
			send(&delta{ToolCalls: []toolCall{{Index: &d.Index, Function: function{Arguments: d.Text}}}})
		case idem.CallEnd:
		}
	}
	if tokens != nil {
		send(&delta{})
	}
}

func (e *chatEncoder) call(choice, index int, call idem.ToolCall) toolCall {
	return toolCall{ID: e.CallID(callPrefix, choice, index), Type: "function", Function: function{call.Name, call.Arguments}}
}

type chatLogprob struct {
	Token   string        `json:"token"`
	Logprob float64       `json:"logprob"`
	Bytes   []int         `json:"bytes"`
	Top     []chatLogprob `json:"top_logprobs,omitzero"`
}

func (e *chatEncoder) withTokens(c choice, tokens []idem.Token) choice {
	c.TokenIDs = e.tokenIDs(tokens)
	if !e.settings.Logprobs || len(tokens) == 0 {
		return c
	}
	content := make([]chatLogprob, len(tokens))
	for i, token := range tokens {
		content[i] = e.logprob(token)
		content[i].Top = make([]chatLogprob, len(token.Top))
		for j, top := range token.Top {
			content[i].Top[j] = e.logprob(top)
		}
	}
	c.Logprobs = map[string]any{"content": content}
	return c
}

func (e *chatEncoder) logprob(token idem.Token) chatLogprob {
	bytes := make([]int, len(token.Text))
	for i := range bytes {
		bytes[i] = int(token.Text[i])
	}
	return chatLogprob{Token: e.spell(token), Logprob: float64(token.Logprob), Bytes: bytes}
}
