package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/text/grammar"
)

// bareJSON is the syntax of Llama 3, whose call is the whole reply:
//
//	{"name": NAME, "parameters": {…}}
var bareJSON = &syntax{
	detect:     func(s sample) bool { return strings.Contains(s.call, `{"name":"probe","parameters":{"`+customKey) },
	opening:    nameKey,
	readAnswer: (*Parser).callOrText,
	readCall:   readBareCall,
	answer:     func(c callRules) grammar.Rule { return grammar.Choice(grammar.TextNotStarting(nameKey), c.only()) },
	call:       func(tools []toolRule) grammar.Rule { return namedArguments(tools, `"parameters":`) },
	arguments:  grammar.Schema,
}

const (
	nameKey   = `{"name":`
	pythonTag = "<|python_tag|>" // may precede a call
)

func readBareCall(p *Parser, c *cursor) (name string, arguments state) {
	if p.skipBlank {
		c.words("")
	}
	c.optional(pythonTag)
	c.literal(nameKey) // exactly what starts the constraint
	return jsonCallName(c, `"parameters"`), p.jsonArguments("}")
}
