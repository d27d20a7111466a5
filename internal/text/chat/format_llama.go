package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/text/grammar"
)

// bareJSON is the syntax of Llama 3, whose call is the whole reply:
//
//	{"name": NAME, "parameters": {…}}
//
// The models often start it with "type": "function", as the tools' definitions do.
var bareJSON = &syntax{
	detect:     func(s sample) bool { return strings.Contains(s.call, `{"name":"probe","parameters":{"`+customKey) },
	forms:      []callForm{bareForm(nameKey), bareForm(`{"type": "function", "name":`), bareForm(`{"type":"function","name":`)},
	readAnswer: (*Parser).callOrText,
	answer: func(c callRules) grammar.Rule {
		return grammar.Choice(grammar.TextNotStarting(c.openings...), c.only())
	},
	arguments: grammar.Schema,
}

const (
	nameKey   = `{"name":`
	pythonTag = "<|python_tag|>" // may precede a call
)

func bareForm(opening string) callForm {
	return callForm{
		opening: opening,
		read: func(p *Parser, c *cursor) state {
			if p.skipBlank {
				c.words("")
			}
			c.optional(pythonTag)
			c.literal(opening) // exactly what starts the constraint
			return p.readNameAndArguments(c, p.skipping())
		},
		rule: func(tools []toolRule, _ int) grammar.Rule { return nameAndArguments(tools) },
	}
}
