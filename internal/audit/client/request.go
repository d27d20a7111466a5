package client

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// Message is one turn of a conversation, as Chat Completions spells it.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

// ToolCall is a call by the model.
type ToolCall struct {
	ID       string   `json:"id"`
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Function names a tool, with its arguments as JSON text.
type Function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// Call returns a call of a tool that was declared by Tool.
func Call(id, name, parameter, value string) ToolCall {
	return ToolCall{ID: id, Type: "function", Function: Function{name, fmt.Sprintf(`{%q:%q}`, parameter, value)}}
}

// Tool declares a function of one string. Its texts are printable ASCII.
func Tool(name, description, parameter string) json.RawMessage {
	return fmt.Appendf(nil, `{"type":"function","function":{"name":%q,"description":%q,"parameters":`+
		`{"type":"object","properties":{%[3]q:{"type":"string"}},"required":[%[3]q]}}}`, name, description, parameter)
}

// Form is how a conversation is put to a server.
type Form string

// The forms, from the most demanding to the least.
const (
	FormTools Form = "tools" // Chat Completions with tools, calls and results
	FormChat  Form = "chat"  // Chat Completions with only user and assistant text
	FormRaw   Form = "raw"   // Completions, for a model without a template
)

// Forms lists them in that order.
func Forms() []Form { return []Form{FormTools, FormChat, FormRaw} }

// Request asks for the next turn of a conversation.
type Request struct {
	Form        Form
	Messages    []Message
	Prompt      string // in FormRaw, is sent in place of the messages
	Stop        []string
	Tools       []json.RawMessage
	NoCalls     bool // shows the tools, but forbids calls
	MaxTokens   int
	Temperature float64
	Seed        int64
	TopLogprobs int // 0 asks for no log-probabilities
	Stream      bool
	Extensions
}

// Extensions are fields that OpenAI does not define. Most other servers ignore those that they lack.
type Extensions struct {
	IgnoreEOS   bool   `json:"ignore_eos,omitempty"`
	Digest      bool   `json:"logits_digest,omitempty"`
	CachePrompt *bool  `json:"cache_prompt,omitempty"`
	CacheSalt   string `json:"cache_salt,omitempty"`
}

type wireRequest struct {
	Model         string            `json:"model,omitempty"`
	Prompt        string            `json:"prompt,omitempty"`
	Messages      []Message         `json:"messages,omitempty"`
	Tools         []json.RawMessage `json:"tools,omitempty"`
	ToolChoice    string            `json:"tool_choice,omitempty"`
	MaxTokens     int               `json:"max_tokens"`
	Temperature   float64           `json:"temperature"`
	Seed          int64             `json:"seed"`
	Stop          []string          `json:"stop,omitempty"`
	Logprobs      any               `json:"logprobs,omitempty"`
	TopLogprobs   int               `json:"top_logprobs,omitempty"`
	Stream        bool              `json:"stream,omitempty"`
	StreamOptions map[string]bool   `json:"stream_options,omitempty"`
	Extensions
}

func (r *Request) wire(model string) (route string, body wireRequest) {
	body = wireRequest{
		Model: model, MaxTokens: r.MaxTokens, Temperature: r.Temperature, Seed: r.Seed, Stop: r.Stop, Stream: r.Stream, Extensions: r.Extensions,
	}
	if r.Stream {
		body.StreamOptions = map[string]bool{"include_usage": true}
	}
	switch r.Form {
	case FormRaw:
		body.Prompt = cmp.Or(r.Prompt, transcript(r.plain()))
		if r.TopLogprobs > 0 {
			body.Logprobs = r.TopLogprobs
		}
		return "/completions", body
	case FormChat:
		body.Messages = r.plain()
	default:
		body.Messages, body.Tools = r.Messages, r.Tools
		if r.NoCalls && len(r.Tools) > 0 {
			body.ToolChoice = "none"
		}
	}
	if r.TopLogprobs > 0 {
		body.Logprobs, body.TopLogprobs = true, r.TopLogprobs
	}
	return "/chat/completions", body
}

// plain spells the conversation as user and assistant text that alternates, which every template takes.
func (r *Request) plain() []Message {
	var turns []Message
	add := func(role, text string) {
		if last := len(turns) - 1; last >= 0 && turns[last].Role == role {
			turns[last].Content += "\n" + text
		} else {
			turns = append(turns, Message{Role: role, Content: text})
		}
	}
	for _, tool := range r.Tools {
		add("user", string(tool))
	}
	for _, m := range r.Messages {
		if m.Role != "assistant" {
			add("user", m.Content)
			continue
		}
		add(m.Role, m.Content)
		for _, call := range m.ToolCalls {
			add(m.Role, call.Function.Name+call.Function.Arguments)
		}
	}
	return turns
}

func transcript(turns []Message) string {
	var text strings.Builder
	for _, m := range turns {
		text.WriteString(m.Role + ":\n" + m.Content + "\n\n")
	}
	return text.String() + "assistant:\n"
}
