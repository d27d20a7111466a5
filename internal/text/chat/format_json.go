package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/text/grammar"
)

// jsonInTags is the syntax of Hermes, Qwen2.5, Qwen3, SmolLM3 and Ripple:
//
//	<tool_call>{"name": NAME, "arguments": {…}}</tool_call>
var jsonInTags = &syntax{
	detect:     teachesJSONInTags,
	tags:       []string{callOpen, callClose},
	opening:    callOpen,
	readAnswer: (*Parser).textAndCalls,
	readCall:   readJSONCall,
	answer:     textAndCallsRule,
	call:       jsonCallRule,
	arguments:  grammar.Schema,
}

const (
	callOpen  = "<tool_call>"
	callClose = "</tool_call>"
)

func teachesJSONInTags(s sample) bool {
	return strings.Contains(s.call, callOpen+`{"name":"probe","arguments":`) ||
		strings.Contains(s.tools, callOpen) && strings.Contains(s.tools, `"arguments"`)
}

func jsonCallRule(tools []toolRule) grammar.Rule {
	lit := grammar.Literal
	return grammar.Sequence(besideTag, lit(nameKey), namedArguments(tools, `"arguments":`), besideTag, lit(callClose))
}

// namedArguments is a call's object from after its first key.
func namedArguments(tools []toolRule, argumentsKey string) grammar.Rule {
	lit, space := grammar.Literal, grammar.Space()
	named := anyTool(tools, func(t toolRule) grammar.Rule {
		return grammar.Sequence(lit(t.name+`",`), space, lit(argumentsKey), space, t.arguments)
	})
	return grammar.Sequence(space, lit(`"`), named, lit("}"))
}

func readJSONCall(p *Parser, c *cursor) (name string, arguments state) {
	c.words(callOpen, "{", `"name"`, ":")
	return jsonCallName(c, `"arguments"`), p.jsonArguments("}", callClose)
}

// jsonCallName reads from a call's name up to the brace that opens its arguments.
func jsonCallName(c *cursor, argumentsKey string) string {
	c.words(`"`)
	name := c.name(`"`)
	c.words(",", argumentsKey, ":", "")
	arguments := c.rest
	c.literal("{")
	c.rest = arguments
	return name
}

// jsonArguments returns a state that reads an object, and then the words that close the call.
func (p *Parser) jsonArguments(closing ...string) state {
	var scan jsonScanner
	return func() bool {
		p.arguments(p.take(scan.advance(p.pending)))
		if !scan.done {
			return false
		}
		p.endCall()
		p.state = p.skipping(closing...)
		return true
	}
}
