package openai

import (
	"iter"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

const callPrefix = "call_"

type message struct {
	Role             idem.Role  `json:"role"`
	Content          *string    `json:"content"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
	FunctionCall     *function  `json:"function_call,omitempty"`
}

type delta struct {
	Role             idem.Role  `json:"role,omitempty"`
	Content          *string    `json:"content,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
	FunctionCall     *function  `json:"function_call,omitempty"`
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

// chatOptions are the fields that shape a chat's reply.
type chatOptions struct {
	replyOptions
	noReasoning bool
	functions   bool // the request has functions instead of tools, and so gets a function_call
}

type chatEncoder struct {
	encoder
	chat chatOptions
}

func newChatEncoder(x *api.Exchange, options chatOptions, settings *idem.Settings) *chatEncoder {
	e := &chatEncoder{newEncoder(x, options.replyOptions, settings, "chatcmpl-", "chat.completion.chunk", choice{Delta: &delta{}}), options}
	e.logprobs = func(_ int, tokens iter.Seq[idem.Token]) any {
		return api.Extended{Key: "content", Value: api.ListOf(tokens, e.withAlternatives)}
	}
	if options.functions {
		e.calledReason = "function_call"
	}
	return e
}

// Whole implements api.Encoder.
func (e *chatEncoder) Whole(reply *idem.Reply) any {
	return e.whole("chat.completion", reply, func(i int) choice {
		whole, m := &reply.Choices[i], &message{Role: idem.Assistant}
		if !e.chat.noReasoning {
			m.ReasoningContent = whole.Reasoning
		}
		if whole.Text != "" || len(whole.ToolCalls) == 0 {
			m.Content = &whole.Text
		}
		for index, call := range whole.ToolCalls {
			m.ToolCalls = append(m.ToolCalls, e.call(i, index, call))
		}
		if e.chat.functions && len(m.ToolCalls) > 0 {
			m.FunctionCall, m.ToolCalls = &m.ToolCalls[0].Function, nil
		}
		return choice{Message: m}
	})
}

// Start implements api.Encoder.
func (e *chatEncoder) Start(w *api.EventWriter) {
	for i := range e.settings.Choices {
		e.send(w, e.header, choice{Index: i, Delta: &delta{Role: idem.Assistant, Content: new("")}}, nil)
	}
}

// Event implements api.Encoder. Each delta gets its own chunk, since clients merge two pieces of one
// call within a chunk wrongly.
func (e *chatEncoder) Event(w *api.EventWriter, event idem.Event) {
	tokens := e.reportedTokens(event)
	send := func(d *delta) {
		e.send(w, e.header, choice{Index: event.Choice, Delta: d}, tokens)
		tokens = nil
	}
	for _, d := range event.Deltas {
		switch d.Kind {
		case idem.ReasoningDelta:
			if !e.chat.noReasoning {
				send(&delta{ReasoningContent: d.Text})
			}
		case idem.TextDelta:
			send(&delta{Content: &d.Text})
		case idem.CallStart:
			send(e.callDelta(d.Index, e.call(event.Choice, d.Index, d.Call)))
		case idem.CallDelta:
			send(e.callDelta(d.Index, toolCall{Function: function{Arguments: d.Text}}))
		case idem.CallEnd:
		}
	}
	if tokens != nil {
		send(&delta{})
	}
}

func (e *chatEncoder) callDelta(index int, call toolCall) *delta {
	if e.chat.functions {
		return &delta{FunctionCall: &call.Function}
	}
	call.Index = &index
	return &delta{ToolCalls: []toolCall{call}}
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

func (e *chatEncoder) withAlternatives(token idem.Token) any {
	entry := e.logprob(token)
	entry.Top = make([]chatLogprob, len(token.Top))
	for i, top := range token.Top {
		entry.Top[i] = e.logprob(top)
	}
	return entry
}

func (e *chatEncoder) logprob(token idem.Token) chatLogprob {
	bytes := make([]int, len(token.Text))
	for i := range bytes {
		bytes[i] = int(token.Text[i])
	}
	return chatLogprob{Token: e.spell(token), Logprob: float64(token.Logprob), Bytes: bytes}
}
