package chat

import (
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
	tags    []string    // its markup, which a vocabulary may hold as control tokens
	untyped bool        // only the schema says which values are strings, so calls go through a grammar.Reader
	forms   []callForm  // the template's own first

	// readAnswer is the parser's state where text or a call may start.
	readAnswer func(*Parser) bool
	// answer is the grammar of free text with the calls that it may hold.
	answer func(callRules) grammar.Rule
	// arguments is the grammar of one tool's arguments.
	arguments func(schema jsonv.Value, opts grammar.Options) (rule grammar.Rule, warnings []string, err error)
}

// callForm is one spelling of a call.
type callForm struct {
	// opening is the text after which a call must follow. With a line break first, it is any line's start.
	opening string
	// read matches from the opening up to the arguments, and returns the state that goes on from there.
	read func(*Parser, *cursor) state
	// rule is the grammar of what follows the opening: a call to any of the tools, or up to most in a list.
	rule func(tools []toolRule, most int) grammar.Rule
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
	verbatim     bool
	shape        shape  // that every history needs
	toolNote     string // why tools will work badly, if they will
	listsContent bool   // the template takes content only as a list of parts
	imagePad     string // see Codec.ReadImages; empty if the model reads no images

	userHeader, assistantHeader string // such as "<|im_start|>user\n"; empty if unknown
}

// toolRemedies returns the shapes that may make the tools show.
func (f format) toolRemedies() []shape {
	if f.calls == jsonInTags && f.toolNote == "" {
		return []shape{addQuestion, toolsInSystem}
	}
	return []shape{addQuestion}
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
