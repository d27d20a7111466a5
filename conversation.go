package idem

// Conversation is a history and the rules for its next turn. Only Messages is needed.
type Conversation struct {
	Messages   []Message
	Tools      []Tool
	ToolChoice ToolChoice
	SingleCall bool // the answer may hold one call at most
	Thinking   Thinking
	Response   ResponseFormat

	Continue           bool // a last Assistant message is the start of the answer, and not a finished turn
	NoGenerationPrompt bool // the history is rendered without opening a new turn
	TemplateArgs       JSON // an object of further variables for the model's template
}

// Message is one turn. Assistant messages that follow each other are merged, so the reasoning, text and
// calls of one answer may come in a message each.
type Message struct {
	Role       Role
	Content    []Part // texts are joined by line breaks; see [Text] and [Image]
	Name       string // the author's name, or the tool's in a ToolResult; optional
	Reasoning  string
	ToolCalls  []ToolCall
	ToolCallID string // the call that a ToolResult answers
}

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
	// Media names content that is not text: "image", "document" or "audio". Text is then ignored.
	// Only images can be read, and only by a model whose Info.Images is set.
	Media string
	// Data is an image's file: its bytes, their base64, or a data: URL. No other URL is fetched. See [Image].
	Data string
}

// Text returns the content of a message that is plain text.
func Text(s string) []Part { return []Part{{Text: s}} }

// Tool is a function that the model may call.
type Tool struct {
	Name        string
	Namespace   string // the group that it belongs to, if any
	Description string
	Parameters  JSON // a JSON Schema; zero for a tool that takes nothing
	Strict      bool // refuse a schema that cannot be enforced in full
	Custom      bool // takes free text instead of Parameters
	Deferred    bool // may be called, but is not listed: a message defines it, so the cached prefix stays
	// Definition, if set, is what the template sees: a {"type": "function", "function": …} object with its
	// own key order and further fields. Otherwise one is built from the fields above.
	Definition JSON
}

// ToolCall is a call by the model, in a history or an answer.
type ToolCall struct {
	ID        string // the caller's choice, which a ToolResult repeats; empty in an answer
	Name      string
	Namespace string
	Arguments string // a JSON object, or free text if Custom
	Custom    bool
}

// ToolChoice restricts the calls of an answer. It never changes the prompt.
type ToolChoice struct {
	Mode            ChoiceMode
	Name, Namespace string // for ChoiceNamed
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

// Thinking controls the reasoning that precedes an answer.
type Thinking struct {
	Mode   ThinkingMode
	Effort string // such as "low", "medium" or "high"; dropped if the template rejects it
	Budget int    // most tokens of reasoning; 0 is no limit
}

// ThinkingMode switches reasoning on or off.
type ThinkingMode uint8

// The modes of Thinking. ThinkingDefault leaves the choice to the model's template.
const (
	ThinkingDefault ThinkingMode = iota
	ThinkingOn
	ThinkingOff
)

// ResponseFormat constrains an answer, but not the reasoning before it.
type ResponseFormat struct {
	Kind    ResponseKind
	Schema  JSON     // for ResponseJSONSchema
	Strict  bool     // refuse a schema that cannot be enforced in full
	Pattern string   // for ResponseRegex
	Choices []string // for ResponseChoice
}

// ResponseKind is the shape that an answer must have.
type ResponseKind uint8

// The kinds of ResponseFormat.
const (
	ResponseText       ResponseKind = iota
	ResponseJSONObject              // any JSON object
	ResponseJSONSchema              // a value that Schema allows
	ResponseRegex                   // a text that Pattern matches from its start to its end
	ResponseChoice                  // one of Choices
)
