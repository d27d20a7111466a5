package chat

import "strings"

// The spellings that the parser and the constraint share.
const (
	callOpen       = "<tool_call>"
	callClose      = "</tool_call>"
	functionOpen   = "<function="
	functionClose  = "</function>"
	parameterOpen  = "<parameter="
	afterName      = ">\n"
	parameterClose = "\n</parameter>\n" // any other white space around a value is the value's own
	nameKey        = `{"name":`
	pythonTag      = "<|python_tag|>" // may precede a call of Llama 3

	whitespace = " \t\r\n"
)

// MaxName is the most bytes in the name of a tool, with its namespace.
const MaxName = 256

type callSyntax uint8

const (
	jsonInTags    callSyntax = iota // <tool_call>{"name": …, "arguments": …}</tool_call>
	xmlParameters                   // <tool_call><function=NAME><parameter=KEY>…
	bareJSON                        // {"name": …, "parameters": …} as the whole reply
)

type thinkTags struct{ open, close string }

// ending is how models themselves end their reasoning.
func (t thinkTags) ending() string { return "\n" + t.close + "\n\n" }

var knownThinkTags = []thinkTags{{"<think>", "</think>"}, {"<seed:think>", "</seed:think>"}, {"[THINK]", "[/THINK]"}}

// thinkingState is where a reply starts.
type thinkingState uint8

const (
	thinkingOver     thinkingState = iota // in the answer
	thinkingPossible                      // the model may open its reasoning
	thinkingOpen                          // in the reasoning
)

// format is how a model writes reasoning and calls, and how its template opens turns.
type format struct {
	think          thinkTags // empty for a model that does not reason
	calls          callSyntax
	oneCallPerTurn bool
	dropsReasoning bool // from the turns before the last user message
	// verbatim is set for a template that puts one line break beside each tag and trims nothing, as Ripple's
	// does. Only that line break is then dropped from a reply, which thus renders again to its own bytes.
	verbatim bool
	toolNote string // why tools will work badly, if they will

	userHeader, assistantHeader string // such as "<|im_start|>user\n"; empty if unknown
}

// detectFormat learns the format by rendering small conversations.
func (t *Template) detectFormat(source string) format {
	var f format
	for _, tags := range knownThinkTags {
		if strings.Contains(source, tags.close) {
			f.think = tags
			break
		}
	}
	question := message{role: User, text: "probe question"}
	tools := []offeredTool{{&Tool{Description: "probe description"}, "probe", customParameters}}
	call := ToolCall{ID: "probe0001", Name: "probe", Arguments: "probe argument", Custom: true}
	withCalls := func(calls ...ToolCall) string {
		return t.probe(tools, false, question, message{role: Assistant, calls: calls})
	}
	offered := t.probe(tools, true, question)
	switch called := strings.Join(strings.Fields(withCalls(call)), ""); {
	case strings.Contains(called, callOpen+functionOpen+"probe>"):
		f.calls = xmlParameters
	case strings.Contains(called, callOpen+`{"name":"probe","arguments":`):
	case strings.Contains(called, `{"name":"probe","parameters":{"`+customKey):
		f.calls = bareJSON
	case !strings.Contains(offered, "probe description"):
		f.toolNote = "the chat template does not show tools to the model"
	case !strings.Contains(offered, callOpen) || !strings.Contains(offered, `"arguments"`):
		f.toolNote = "the chat template's tool-call syntax is not supported, so calls in it arrive as text"
	}
	f.oneCallPerTurn = withCalls(call) != "" && withCalls(call, call) == ""
	reasoned := message{role: Assistant, text: "probe answer", reasoning: "probe reasoning"}
	f.dropsReasoning = strings.Contains(t.probe(nil, false, question, reasoned), reasoned.reasoning) &&
		!strings.Contains(t.probe(nil, false, question, reasoned, question), reasoned.reasoning)
	spaced := message{role: Assistant, text: "\nprobe answer\n", reasoning: "\nprobe reasoning\n", calls: []ToolCall{call}}
	f.verbatim = strings.Contains(t.probe(tools, false, question, spaced),
		strings.Join([]string{f.think.open, spaced.reasoning, f.think.close, spaced.text, callOpen}, "\n"))
	f.userHeader, f.assistantHeader = t.detectHeaders()
	if f.think.open != "" { // whether old turns keep their reasoning can depend on the request
		f.assistantHeader, _, _ = strings.Cut(f.assistantHeader, f.think.open)
	}
	return f
}

// probe renders a conversation, or returns "" if the template refuses it.
func (t *Template) probe(tools []offeredTool, opening bool, messages ...message) string {
	out, _ := t.run(messages, tools, opening, nil)
	return out.Text
}

// detectHeaders finds the text that opens a turn of each role.
func (t *Template) detectHeaders() (user, assistant string) {
	first := message{role: User, text: "probe 1"}
	closed, opened := t.probe(nil, false, first), t.probe(nil, true, first)
	history := t.probe(nil, false, first, message{role: Assistant, text: "probe 2"}, message{role: User, text: "probe 3"})
	_, turnEnd, _ := strings.Cut(closed, first.text)
	_, generation, _ := strings.Cut(opened, first.text)
	between := func(a, b string) string {
		_, after, _ := strings.Cut(history, a)
		text, _, _ := strings.Cut(after, b)
		return text
	}
	// A generation prompt may go on to open the reasoning, which a turn in the history leaves out.
	assistant = between("probe 1", "probe 2")
	assistant = assistant[:commonPrefix(assistant, generation)]
	assistant = assistant[commonPrefix(assistant, turnEnd):]
	user = between("probe 2", "probe 3")
	return user[commonPrefix(user, turnEnd):], assistant
}

func commonPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// openReasoning matches the tag that opens the reasoning at the start of a reply.
func (f format) openReasoning(reply string) cursor {
	c := cursor{rest: reply}
	if f.verbatim {
		c.literal(f.think.open)
	} else {
		c.words(f.think.open)
	}
	return c
}

// thinkingAfterPrefix says where a reply starts that continues prefix.
func (f format) thinkingAfterPrefix(prefix string) thinkingState {
	if f.think.open != "" && strings.LastIndex(prefix, f.think.open) > strings.LastIndex(prefix, f.think.close) {
		return thinkingOpen
	}
	return thinkingOver
}
