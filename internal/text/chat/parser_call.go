package chat

import (
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// openCall is the state of the call being read.
type openCall struct {
	tool   *offeredTool
	scan   jsonScanner // for the JSON syntaxes
	key    []byte      // of the XML parameter whose name is being read
	value  xmlValue    // for XML parameters
	custom customInput
}

// startCall reads a call's opening, up to its arguments, at the start of the pending text. Anything that
// does not name a callable tool is left to be text.
func (p *Parser) startCall() (started, waits bool) {
	c := cursor{rest: p.pending}
	var name string
	next := p.jsonArguments
	switch p.rules.format.calls {
	case jsonInTags:
		c.words(callOpen, "{", `"name"`, ":")
		name = jsonCallName(&c, `"arguments"`)
	case bareJSON:
		if p.skipBlank {
			c.words("")
		}
		c.optional(pythonTag)
		c.literal(nameKey) // exactly what starts the constraint
		name = jsonCallName(&c, `"parameters"`)
	case xmlParameters:
		c.words(callOpen, functionOpen)
		name, next = c.name(">"), p.firstParameter
	}
	if c.starved && p.cut && strings.Contains(p.pending, callOpen) {
		p.pending, p.blank = "", nil // half an opening is not part of the answer
	}
	i := slices.IndexFunc(p.rules.tools, func(t offeredTool) bool { return t.name == name })
	if c.failed || i < 0 {
		return false, p.waits(c) || p.pending == ""
	}
	tool := &p.rules.tools[i]
	p.call = &openCall{tool: tool}
	p.events = append(p.events, Event{
		Kind: CallStart, Index: p.calls, Call: ToolCall{Name: tool.Name, Namespace: tool.Namespace, Custom: tool.Custom},
	})
	return p.afterTag(c.rest, next), false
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

// arguments emits the next piece of the call's JSON.
func (p *Parser) arguments(piece string) {
	if p.call.tool.Custom {
		piece = p.call.custom.decode(piece)
	}
	p.emit(CallDelta, piece)
}

func (p *Parser) endCall() {
	p.events = append(p.events, Event{Kind: CallEnd, Index: p.calls})
	p.call = nil
	p.calls++
}

func (p *Parser) jsonArguments() bool {
	p.arguments(p.take(p.call.scan.advance(p.pending)))
	if !p.call.scan.done {
		return false
	}
	p.endCall()
	if p.rules.format.calls == bareJSON {
		p.state = p.skipping("}")
	} else {
		p.state = p.skipping("}", callClose)
	}
	return true
}

// skipping returns a state that drops the words that close a call, as far as they are there.
func (p *Parser) skipping(words ...string) func() bool {
	if len(words) == 0 {
		return p.beforeAnswer
	}
	return func() bool {
		c := cursor{rest: p.pending}
		switch c.words(words[0]); {
		case c.starved:
			return false
		case c.failed:
			c.rest = p.pending
		}
		return p.afterTag(c.rest, p.skipping(words[1:]...))
	}
}

// customInput takes the text out of the streamed JSON {"input": "…"}.
type customInput struct {
	quotes int    // unescaped quotes so far: the text lies between the third and the fourth
	escape string // an escape that is not complete yet
}

func (c *customInput) decode(piece string) string {
	var text strings.Builder
	for i := range len(piece) {
		switch b := piece[i]; {
		case c.escape == "" && b == '"':
			c.quotes++
		case c.quotes != 3:
		case c.escape == "" && b != '\\':
			text.WriteByte(b)
		default:
			if c.escape += piece[i : i+1]; len(c.escape) == escapeLength(c.escape) {
				v, _ := jsonv.Parse(`"` + c.escape + `"`)
				text.WriteString(v.Str())
				c.escape = ""
			}
		}
	}
	return text.String()
}

// escapeLength returns the length of the JSON escape that starts with s, a surrogate pair being one.
func escapeLength(s string) int {
	switch s = strings.ToLower(s); {
	case !strings.HasPrefix(s, `\u`):
		return len(`\n`)
	case s >= `\ud8` && s < `\udc`:
		return len(`\ud83c\udf0a`)
	}
	return len(`\u00e9`)
}
