package chat

import (
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// openCall is the state of the call being read.
type openCall struct {
	tool   *offeredTool
	custom customInput
}

// startCall reads a call's opening, up to its arguments, at the start of the pending text. Anything that
// does not name a callable tool is left to be text.
func (p *Parser) startCall() (started, waits bool) {
	c := cursor{rest: p.pending}
	name, next := p.rules.format.calls.readCall(p, &c)
	if c.starved && p.cut && strings.Contains(p.pending, p.rules.format.calls.opening) {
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

// skipping returns a state that drops the words that close a call, as far as they are there.
func (p *Parser) skipping(words ...string) state {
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
			c.escape += piece[i : i+1]
			if len(c.escape) == escapeLength(c.escape) {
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
	s = strings.ToLower(s)
	switch {
	case !strings.HasPrefix(s, `\u`):
		return len(`\n`)
	case s >= `\ud8` && s < `\udc`:
		return len(`\ud83c\udf0a`)
	}
	return len(`\u00e9`)
}
