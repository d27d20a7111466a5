package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/text/grammar"
)

// jsonInTags is the syntax of Hermes, Qwen2.5, Qwen3, SmolLM3 and Ripple:
//
//	<tool_call>{"name": NAME, "arguments": {…}}</tool_call>
//
// Hermes 2 Pro's template teaches the arguments first, and SmolLM2 was trained on a list of such objects.
var jsonInTags = &syntax{
	detect:     teachesJSONInTags,
	tags:       []string{callOpen, callClose},
	forms:      []callForm{{callOpen, readJSONCalls, jsonCallsRule}},
	readAnswer: (*Parser).textAndCalls,
	answer:     textAndCallsRule,
	arguments:  grammar.Schema,
}

const (
	callOpen  = "<tool_call>"
	callClose = "</tool_call>"
)

// argumentsKeys mean the same, and models of each family write the other's.
var argumentsKeys = []string{`"arguments"`, `"parameters"`}

func teachesJSONInTags(s sample) bool {
	return strings.Contains(s.call, callOpen+`{"name":"probe","arguments":`) ||
		strings.Contains(s.tools, callOpen) && strings.Contains(s.tools, `"arguments"`)
}

// spaced matches each part after JSON's white space.
func spaced(parts ...grammar.Rule) grammar.Rule {
	var all []grammar.Rule
	for _, part := range parts {
		all = append(all, grammar.Space(), part)
	}
	return grammar.Sequence(all...)
}

func jsonCallsRule(tools []toolRule, most int) grammar.Rule {
	lit := grammar.Literal
	nameFirst := grammar.Sequence(spaced(lit(`"name"`), lit(":")), nameAndArguments(tools))
	nameLast := spaced(lit(argumentsKeys...), lit(":"), anyTool(tools, func(t toolRule) grammar.Rule {
		return grammar.Sequence(t.arguments, spaced(lit(","), lit(`"name"`), lit(":"), lit(`"`+t.name+`"`), lit("}")))
	}))
	call := grammar.Sequence(lit("{"), grammar.Choice(nameFirst, nameLast))
	list := grammar.Sequence(lit("["), spaced(call), upToMore(spaced(lit(","), call), most), spaced(lit("]")))
	return grammar.Sequence(besideTag, grammar.Choice(call, list), besideTag, lit(callClose))
}

// nameAndArguments is a call's object from after the key of its name.
func nameAndArguments(tools []toolRule) grammar.Rule {
	lit := grammar.Literal
	key := spaced(lit(","), lit(argumentsKeys...), lit(":"))
	return spaced(anyTool(tools, func(t toolRule) grammar.Rule {
		arguments := grammar.Sequence(key, spaced(t.arguments))
		if t.mayBeBare {
			arguments = grammar.Optional(arguments)
		}
		return grammar.Sequence(lit(`"`+t.name+`"`), arguments)
	}), lit("}"))
}

func readJSONCalls(p *Parser, c *cursor) state {
	c.words(callOpen)
	if c.anyWord("[", "") == "[" {
		return p.readJSONCall(c, p.moreOfList)
	}
	return p.readJSONCall(c, p.skipping(callClose))
}

// moreOfList follows a call in a list.
func (p *Parser) moreOfList() bool {
	started, waits := p.startCall(callForm{read: func(p *Parser, c *cursor) state {
		c.words(",")
		return p.readJSONCall(c, p.moreOfList)
	}})
	if !started && !waits {
		p.state = p.skipping("]", callClose)
	}
	return !waits
}

// readJSONCall matches an object up to its arguments. next follows the object.
func (p *Parser) readJSONCall(c *cursor, next state) state {
	c.words("{")
	if c.anyWord(append([]string{`"name"`}, argumentsKeys...)...) == `"name"` {
		c.words(":")
		return p.readNameAndArguments(c, next)
	}
	c.words(":")
	c.before("{")
	return p.argumentsThenName(p.pending[:len(p.pending)-len(c.rest)], next)
}

// readNameAndArguments matches from after the key of a call's name.
func (p *Parser) readNameAndArguments(c *cursor, next state) state {
	c.words(`"`)
	tool := p.toolNamed(c, c.name(`"`))
	if c.anyWord(",", "}") == "}" {
		return p.wholeCall(tool, "{}", next)
	}
	c.anyWord(argumentsKeys...)
	c.words(":")
	c.before("{")
	var scan jsonScanner
	return p.calling(tool, func() bool {
		p.arguments(p.take(scan.advance(p.pending)))
		if scan.done {
			p.endCall()
			p.state = p.skipThen("}", next)
		}
		return scan.done
	})
}

// argumentsThenName holds the arguments back until their tool is known. Without one, all is text.
func (p *Parser) argumentsThenName(opening string, next state) state {
	var scan jsonScanner
	var arguments []byte
	return func() bool {
		arguments = append(arguments, p.take(scan.advance(p.pending))...)
		c := cursor{rest: p.pending}
		c.words(",", `"name"`, ":", `"`)
		tool := p.toolNamed(&c, c.name(`"`))
		switch {
		case p.waits(c) || c.starved && p.cut:
			return false
		case c.failed:
			p.answer(opening+string(arguments), whitespace)
			p.state = p.beforeAnswer
		default:
			p.pending, p.state = c.rest, p.wholeCall(tool, string(arguments), p.skipThen("}", next))
		}
		return true
	}
}
