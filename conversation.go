package idem

import (
	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/chat"
)

type (
	// Conversation is Messages and the rules for the next turn: Tools, ToolChoice, SingleCall, Thinking,
	// Response, Continue (a last assistant message starts the reply) and TemplateArgs. Only Messages is needed.
	Conversation = chat.Request
	// Message is one turn: its Role and Content, and where they apply Reasoning, ToolCalls and ToolCallID.
	Message = chat.Message
	// Role says who wrote a message.
	Role = chat.Role
	// Part is one piece of a message's content. See [Text].
	Part = chat.Part
	// Tool is a function that the model may call: Name, Description and a JSON Schema of its Parameters.
	Tool = chat.Tool
	// ToolCall is a call by the model: the tool's Name and its Arguments as a JSON object.
	ToolCall = chat.ToolCall
	// ToolChoice restricts calls by a Mode and, for [ChoiceNamed], a Name.
	ToolChoice = chat.ToolChoice
	// Thinking controls reasoning by a Mode, an Effort and a Budget in tokens.
	Thinking = chat.Thinking
	// ResponseFormat constrains an answer by a Kind and, for [ResponseJSONSchema], a Schema.
	ResponseFormat = chat.ResponseFormat
	// Delta is one step of an answer. Its Kind says whether it holds Text or the start of a Call.
	Delta = chat.Event
	// Finish is why an answer ended.
	Finish = chat.Finish
	// JSON is a JSON value that keeps its key order, since templates print it into the prompt.
	// Make one with json.Unmarshal.
	JSON = jsonv.Value
)

// The roles.
const (
	System     = chat.System
	Developer  = chat.Developer
	User       = chat.User
	Assistant  = chat.Assistant
	ToolResult = chat.ToolResult
)

// The modes of a ToolChoice.
const (
	ChoiceAuto     = chat.ChoiceAuto
	ChoiceNone     = chat.ChoiceNone
	ChoiceRequired = chat.ChoiceRequired
	ChoiceNamed    = chat.ChoiceNamed
)

// The modes of Thinking. ThinkingDefault leaves the choice to the model's template.
const (
	ThinkingDefault = chat.ThinkingDefault
	ThinkingOn      = chat.ThinkingOn
	ThinkingOff     = chat.ThinkingOff
)

// The kinds of ResponseFormat.
const (
	ResponseText       = chat.ResponseText
	ResponseJSONObject = chat.ResponseJSONObject
	ResponseJSONSchema = chat.ResponseJSONSchema
)

// The kinds of Delta. Reasoning comes first; text and calls may then alternate.
const (
	ReasoningDelta = chat.ReasoningDelta
	TextDelta      = chat.TextDelta
	CallStart      = chat.CallStart // Call has the name; Index counts the answer's calls
	CallDelta      = chat.CallDelta // Text is the next piece of the arguments
	CallEnd        = chat.CallEnd   // missing when the answer stops inside the call
)

// The ways for an answer to end.
const (
	FinishStop      = chat.FinishStop   // an end token or a stop string
	FinishLength    = chat.FinishLength // Settings.MaxTokens or the end of the context
	FinishToolCalls = chat.FinishToolCalls
)

// Text returns the content of a message that is plain text.
func Text(s string) []Part { return chat.Text(s) }
