package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/grammar"
)

// xmlParameters is the syntax of Qwen3.5 and later, with each tag on its own line:
//
//	<tool_call><function=NAME><parameter=KEY>VALUE</parameter>…</function></tool_call>
//
// The models sometimes leave out the first tag.
var xmlParameters = &syntax{
	detect:  func(s sample) bool { return strings.Contains(s.call, callOpen+functionOpen+"probe>") },
	tags:    []string{callOpen, callClose, functionOpen, functionClose, parameterOpen, strings.TrimSpace(parameterClose)},
	untyped: true,
	forms: []callForm{
		{callOpen, xmlCallAfter(callOpen, functionOpen), func(tools []toolRule, _ int) grammar.Rule {
			return grammar.Sequence(besideTag, grammar.Literal(functionOpen), xmlFunctionRule(tools, 1))
		}},
		{"\n" + functionOpen, xmlCallAfter(functionOpen), xmlFunctionRule},
	},
	readAnswer: (*Parser).textAndCalls,
	answer:     textAndCallsRule,
	arguments: func(schema jsonv.Value, opts grammar.Options) (grammar.Rule, []string, error) {
		return grammar.Parameters(schema, parameterTags, opts)
	},
}

const (
	functionOpen   = "<function="
	functionClose  = "</function>"
	parameterOpen  = "<parameter="
	afterName      = ">\n"
	parameterClose = "\n</parameter>\n" // any other white space around a value is the value's own

	// A value ends only where the rest of the syntax follows its closing tag, so it may hold any of the tags.
	beforeNextParameter = parameterClose + parameterOpen
	afterLastParameter  = parameterClose + functionClose + "\n" + callClose
)

var parameterTags = grammar.Tags{Open: parameterOpen, AfterKey: afterName, Close: parameterClose, End: functionClose}

// xmlFunctionRule is a call from its name on. Its last tag is owed in both forms, since a value ends only there.
func xmlFunctionRule(tools []toolRule, _ int) grammar.Rule {
	lit := grammar.Literal
	named := anyTool(tools, func(t toolRule) grammar.Rule { return grammar.Sequence(lit(t.name+afterName), t.arguments) })
	return grammar.Sequence(named, lit("\n"+callClose))
}

func xmlCallAfter(words ...string) func(*Parser, *cursor) state {
	return func(p *Parser, c *cursor) state {
		c.words(words...)
		return p.calling(p.toolNamed(c, c.name(">")), (&xmlReader{Parser: p}).firstParameter)
	}
}

// xmlReader reads the parameters of one call.
type xmlReader struct {
	*Parser
	key  []byte // of the parameter whose name is being read
	json *grammar.Call
}

func (p *xmlReader) firstParameter() bool {
	end, parameter := cursor{rest: p.pending}, cursor{rest: p.pending}
	end.words(functionClose)
	parameter.words(parameterOpen)
	switch {
	case end.starved || parameter.starved:
		return false
	case !parameter.failed:
		p.json = p.call.tool.reader.Start()
		return p.afterTag(parameter.rest, p.parameterName)
	}
	p.arguments("{}")
	p.endCall()
	p.state = p.skipping(functionClose, callClose)
	return true
}

func (p *xmlReader) parameterName() bool {
	at, found := findTag(p.pending, afterName)
	p.key = append(p.key, p.take(at)...)
	if !found {
		return false
	}
	p.arguments(p.json.Key(string(p.key)))
	p.key = nil
	return p.afterTag(p.pending[len(afterName):], p.parameterValue)
}

func (p *xmlReader) parameterValue() bool {
	next, nextFound := findTag(p.pending, beforeNextParameter)
	last, lastFound := findTag(p.pending, afterLastParameter)
	at := min(next, last)
	text := p.pending[:at]
	switch {
	case nextFound && at == next:
		p.arguments(p.json.Write(text) + p.json.EndValue())
		return p.afterTag(p.pending[at+len(beforeNextParameter):], p.parameterName)
	case lastFound && at == last || p.closed && !p.cut && strings.HasPrefix(p.pending[at:], parameterClose+functionClose):
		// A stop string may have taken the last tag.
		p.arguments(p.json.Write(text) + p.json.EndValue() + p.json.End())
		p.endCall()
		return p.afterTag(p.pending[min(at+len(afterLastParameter), len(p.pending)):], p.beforeAnswer)
	}
	p.arguments(p.json.Write(p.take(at)))
	return false
}
