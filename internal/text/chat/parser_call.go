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

// maxOpening bounds the length of a form's opening.
const maxOpening = 64

// findOpening is findTag for the first opening of any form, in a start of the pending text.
func (p *Parser) findOpening(text string) (at int, found bool) {
	at = len(text)
	for _, form := range p.rules.format.calls.forms {
		tag, startsLine := strings.CutPrefix(form.opening, "\n")
		for from := 0; from < at; from++ {
			i, whole := findTag(text[from:], tag)
			from += i
			if from < at && (!startsLine || from == 0 && !p.midLine || from > 0 && text[from-1] == '\n') {
				at, found = from, whole
			}
		}
	}
	return at, found
}

// startCall reads a call's opening, in one of the forms, at the start of the pending text. Anything that does
// not name a callable tool is left to be text.
func (p *Parser) startCall(forms ...callForm) (started, waits bool) {
	for _, form := range forms {
		c := cursor{rest: p.pending}
		switch next := form.read(p, &c); {
		case !c.failed:
			p.pending, p.state = c.rest, next
			return true, false
		case c.starved && p.cut && strings.Contains(p.pending, strings.TrimPrefix(form.opening, "\n")):
			p.pending, p.blank = "", nil // half an opening is not part of the answer
		}
		waits = waits || p.waits(c)
	}
	return false, waits || p.pending == ""
}

// toolNamed returns a callable tool. If there is none of that name, c fails.
func (p *Parser) toolNamed(c *cursor, name string) *offeredTool {
	i := slices.IndexFunc(p.rules.tools, func(t offeredTool) bool { return t.name == name })
	if i < 0 {
		c.failed = true
		return nil
	}
	return &p.rules.tools[i]
}

// calling returns a state that starts a call, and goes on to read its arguments.
func (p *Parser) calling(tool *offeredTool, arguments state) state {
	return func() bool {
		p.call = &openCall{tool: tool}
		p.events = append(p.events, Event{
			Kind: CallStart, Index: p.calls, Call: ToolCall{Name: tool.Name, Namespace: tool.Namespace, Custom: tool.Custom},
		})
		return p.afterTag(p.pending, arguments)
	}
}

// wholeCall returns a state that makes a call whose arguments are known.
func (p *Parser) wholeCall(tool *offeredTool, arguments string, next state) state {
	return p.calling(tool, func() bool {
		p.arguments(arguments)
		p.endCall()
		p.state = next
		return true
	})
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
	return p.skipThen(words[0], p.skipping(words[1:]...))
}

func (p *Parser) skipThen(word string, next state) state {
	return func() bool {
		c := cursor{rest: p.pending}
		c.words(word)
		switch {
		case c.starved:
			return false
		case c.failed:
			c.rest = p.pending
		}
		return p.afterTag(c.rest, next)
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
