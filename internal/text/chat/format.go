package chat

import (
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/grammar"
)

// syntaxes are tried in order. Each has one file, which gives its detector, parser and grammar.
var syntaxes = []*syntax{xmlParameters, bareJSON, jsonInTags}

// syntax is one way in which models write calls.
type syntax struct {
	detect  func(sample) bool
	think   []thinkTags // of its own, which are tried before knownThinkTags
	tags    []string    // those that a vocabulary may hold as control tokens
	opening string      // the text after which a call must follow

	// readAnswer is the parser's state where text or a call may start.
	readAnswer func(*Parser) bool
	// readCall matches a call up to its arguments, and returns the state that reads those.
	readCall func(*Parser, *cursor) (name string, arguments state)

	// answer is the grammar of free text with the calls that it may hold.
	answer func(callRules) grammar.Rule
	// call is the grammar of a call to any of the tools, from after the opening.
	call      func([]toolRule) grammar.Rule
	arguments func(schema jsonv.Value, opts grammar.Options) (rule grammar.Rule, warnings []string, err error)
}

// sample is what a template makes of a tool named probe, whose one parameter is customKey.
type sample struct {
	tools string // a prompt that offers it
	call  string // a history that calls it, without white space
}

const whitespace = " \t\r\n"

// MaxName is the most bytes in the name of a tool, with its namespace.
const MaxName = 256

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
	calls          *syntax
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
	question := message{role: User, text: "probe question"}
	tools := []offeredTool{{&Tool{Description: "probe description"}, "probe", customParameters}}
	call := ToolCall{ID: "probe0001", Name: "probe", Arguments: "probe argument", Custom: true}
	withCalls := func(calls ...ToolCall) string {
		return t.probe(tools, false, question, message{role: Assistant, calls: calls})
	}
	s := sample{tools: t.probe(tools, true, question), call: strings.Join(strings.Fields(withCalls(call)), "")}
	f.calls = jsonInTags
	switch i := slices.IndexFunc(syntaxes, func(c *syntax) bool { return c.detect(s) }); {
	case i >= 0:
		f.calls = syntaxes[i]
	case !strings.Contains(s.tools, "probe description"):
		f.toolNote = "the chat template does not show tools to the model"
	default:
		f.toolNote = "the chat template's tool-call syntax is not supported, so calls in it arrive as text"
	}
	for _, tags := range slices.Concat(f.calls.think, knownThinkTags) {
		if strings.Contains(source, tags.close) {
			f.think = tags
			break
		}
	}
	f.oneCallPerTurn = withCalls(call) != "" && withCalls(call, call) == ""
	reasoned := message{role: Assistant, text: "probe answer", reasoning: "probe reasoning"}
	f.dropsReasoning = strings.Contains(t.probe(nil, false, question, reasoned), reasoned.reasoning) &&
		!strings.Contains(t.probe(nil, false, question, reasoned, question), reasoned.reasoning)
	spaced := message{role: Assistant, text: "\nprobe answer\n", reasoning: "\nprobe reasoning\n", calls: []ToolCall{call}}
	f.verbatim = strings.Contains(t.probe(tools, false, question, spaced),
		strings.Join([]string{f.think.open, spaced.reasoning, f.think.close, spaced.text, f.calls.opening}, "\n"))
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

// replyTags returns the tags that a reply may hold.
func (f format) replyTags() []string {
	return append([]string{f.think.open, f.think.close}, f.calls.tags...)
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
