// Package chat turns a conversation into a model's prompt, and the model's output back into text,
// reasoning and tool calls. It knows no wire format: each API dialect decodes into a Request and encodes Events.
package chat

import (
	"fmt"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Role says who wrote a message.
type Role string

// The roles. Developer is treated as System.
const (
	System     Role = "system"
	Developer  Role = "developer"
	User       Role = "user"
	Assistant  Role = "assistant"
	ToolResult Role = "tool"
)

// Part is one piece of a message's content.
type Part struct {
	Text string
	// Media names content that is not text ("image", "document", "audio"); Text is then ignored.
	Media string
	Data  string // an image's file
	Image *Image // what Data came to; set for each image if the model reads them
}

// Text returns content that is one piece of text.
func Text(s string) []Part { return []Part{{Text: s}} }

// Message is one turn. A dialect that sends a reply's reasoning, text and calls as separate items may pass
// an Assistant message for each: they are merged.
type Message struct {
	Role       Role
	Content    []Part // joined by newlines
	Name       string // the author's name, or the tool's in a ToolResult; optional
	Reasoning  string
	ToolCalls  []ToolCall
	ToolCallID string // the call that a ToolResult answers
}

// ToolCall is a call in a history or a reply.
type ToolCall struct {
	ID        string // chosen by the dialect; empty in a Reply
	Name      string
	Namespace string
	Arguments string // a JSON object, which in a history may be broken; free text if Custom
	Custom    bool
}

// Tool is a function that the model may call.
type Tool struct {
	Name        string
	Namespace   string // the group that it belongs to, if any
	Description string
	Parameters  jsonv.Value // a JSON Schema; absent for a tool that takes nothing
	Strict      bool        // refuse a schema that cannot be enforced in full
	Custom      bool        // takes free text instead of Parameters
	Deferred    bool        // may be called, but is not listed: a message defines it, so the cached prefix stays
	// Definition, if set, is what the template sees: the client's own {"type": "function", "function": …}
	// object, with its key order and extra fields. Otherwise one is built from the fields above.
	Definition jsonv.Value
}

// ChoiceMode says whether the model may or must call a tool.
type ChoiceMode uint8

// The modes of a ToolChoice.
const (
	ChoiceAuto ChoiceMode = iota
	ChoiceNone
	ChoiceRequired
	ChoiceNamed
)

// ToolChoice restricts the calls of a reply. It never changes the prompt.
type ToolChoice struct {
	Mode            ChoiceMode
	Name, Namespace string // for ChoiceNamed
}

// ThinkingMode switches reasoning on or off.
type ThinkingMode uint8

// The thinking modes. ThinkingDefault leaves the choice to the template.
const (
	ThinkingDefault ThinkingMode = iota
	ThinkingOn
	ThinkingOff
)

// Thinking controls the reasoning that precedes an answer.
type Thinking struct {
	Mode   ThinkingMode
	Effort string // "low", "medium", "high", …; dropped if the template rejects it
	Budget int    // most reasoning tokens; 0 is no limit
}

// Request is a conversation and the rules for its next turn. Its zero values are the defaults.
type Request struct {
	Messages   []Message
	Tools      []Tool
	ToolChoice ToolChoice
	SingleCall bool // parallel calls are off
	Thinking   Thinking
	Response   ResponseFormat
	// Continue makes a last Assistant message the start of the reply instead of a finished turn.
	Continue bool
	// NoGenerationPrompt renders the history without opening a new turn.
	NoGenerationPrompt bool
	// TemplateArgs is an object of further template variables (chat_template_kwargs).
	TemplateArgs jsonv.Value
	// MaxTokens, if positive, makes a prompt that is clearly longer a *TooLongError before it is tokenised whole.
	MaxTokens int
}

// TooLongError says that a prompt is past its request's MaxTokens.
type TooLongError struct{ Tokens int } // an estimate

// Error gives the estimate.
func (e *TooLongError) Error() string { return fmt.Sprintf("the prompt has about %d tokens", e.Tokens) }

// RequestError is a fault of the request and not of the server: a dialect answers it with status 400.
type RequestError struct {
	Param   string // the field at fault, by its Chat Completions name
	Message string
}

// Error returns the message.
func (e *RequestError) Error() string { return e.Message }

func refuse(param, format string, args ...any) error {
	return &RequestError{Param: param, Message: fmt.Sprintf(format, args...)}
}
