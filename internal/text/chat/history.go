package chat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// billingHeader starts a line that Claude Code changes on every request, which would void the cache.
const billingHeader = "x-anthropic-billing-header:"

// message is a Message as a template sees it.
type message struct {
	role      Role
	text      string
	name      string
	reasoning string
	calls     []ToolCall
	callID    string

	index       int  // in the request, of its first piece
	instruction bool // a system message that is not the first, and so has the user's role
}

// isQuestion reports whether the message starts a new turn, before which templates drop the reasoning.
func (m message) isQuestion() bool { return m.role == User && !m.instruction && !isWrapped(m.text) }

// normalise rewrites a history into one that templates accept and whose rendering stays the same as it grows.
func (p *Prompt) normalise(history []Message) ([]message, error) {
	newest := unansweredUser(history)
	var joined joiner
	for i, m := range history {
		role, parts := m.Role, m.Content
		switch role {
		case System, Developer:
			role, parts = System, dropBillingHeader(parts)
			if len(parts) == 0 && len(m.Content) > 0 {
				continue
			}
		case User, Assistant, ToolResult:
		default:
			return nil, refuse("messages", "message %d has the unknown role %q", i, m.Role)
		}
		text, err := p.flatten(role, parts, i == newest)
		if err != nil {
			return nil, err
		}
		joined.add(message{role, text, m.Name, m.Reasoning, m.ToolCalls, m.ToolCallID, i, false})
	}
	messages := joined.messages
	if len(messages) == 0 {
		return nil, refuse("messages", "the request has no messages")
	}
	return matchResults(messages), nil
}

// unansweredUser returns the index of the last user message if no later turn builds on it, or else -1.
func unansweredUser(history []Message) int {
	for i, m := range slices.Backward(history) {
		switch {
		case m.Role == User:
			return i
		case m.Role == Assistant && i < len(history)-1:
			return -1
		}
	}
	return -1
}

func dropBillingHeader(parts []Part) []Part {
	kept := make([]Part, 0, len(parts))
	for _, part := range parts {
		if strings.HasPrefix(part.Text, billingHeader) {
			_, rest, _ := strings.Cut(part.Text, "\n")
			part.Text = strings.TrimLeft(rest, "\n")
			if part.Text == "" {
				continue
			}
		}
		kept = append(kept, part)
	}
	return kept
}

// flatten joins content into text. Media is refused only where the user can still take it back: a refusal
// in an older message would fail every later turn.
func (p *Prompt) flatten(role Role, parts []Part, newest bool) (string, error) {
	pieces, images := make([]string, 0, 2*len(parts)), 0
	for i, part := range parts {
		if i > 0 && !part.isShown(role) && !parts[i-1].isShown(role) { // as in transformers, nothing sets an image apart
			pieces = append(pieces, "\n")
		}
		if part.Image != nil {
			images++
		}
		text := part.Text
		switch reads := p.format.reads(); {
		case part.isShown(role):
			text, p.images = imageMark(len(p.images)), append(p.images, part.Image)
		case part.Image != nil && newest:
			return "", refuse("messages", "image %d of the last user message %s", images, part.Image.Fault)
		case part.Image != nil:
			fault := cmp.Or(part.Image.Fault, "is neither the user's nor a tool's")
			text = "[image left out: it " + fault + "]"
			p.notef("an image in the history was left out: it %s", fault)
		case part.Media != "" && newest:
			return "", refuse("messages", "this model reads %s only; remove the %s from the last user message", reads, part.Media)
		case part.Media != "":
			text = "[" + part.Media + " left out: this model reads " + reads + " only]"
			p.notef("%s content in the history was left out: the model reads %s only", part.Media, reads)
		}
		pieces = append(pieces, text)
	}
	return strings.Join(pieces, ""), nil
}

// joiner collects messages, and joins the neighbours that make one turn.
type joiner struct {
	messages        []message
	text, reasoning strings.Builder // of the last message, once another has joined it
}

func (j *joiner) add(m message) {
	if len(j.messages) > 0 {
		switch last := &j.messages[len(j.messages)-1]; {
		case m.role == System && last.role == System:
			last.text = joinParagraphs(&j.text, last.text, m.text)
			return
		case m.role == System:
			// Many templates raise on it, and moving it to the front would void the cache.
			m.role, m.instruction = User, true
		case m.role == Assistant && last.role == Assistant && sameTurn(*last, m):
			last.text = joinParagraphs(&j.text, last.text, m.text)
			last.reasoning = joinParagraphs(&j.reasoning, last.reasoning, m.reasoning)
			last.calls = append(last.calls, m.calls...)
			return
		}
	}
	m.calls = slices.Clip(m.calls) // they are the request's
	*j = joiner{messages: append(j.messages, m)}
}

// sameTurn reports whether two adjacent assistant messages are pieces of one reply: they are, unless the
// first is a finished answer and the second starts another.
func sameTurn(first, second message) bool {
	return first.text == "" || len(first.calls) > 0 || second.text == "" && second.reasoning == ""
}

// joinParagraphs takes a builder that holds a or nothing, so that a long run is not copied at each step.
func joinParagraphs(joined *strings.Builder, a, b string) string {
	if joined.Len() == 0 {
		joined.WriteString(a)
	}
	if a != "" && b != "" {
		joined.WriteString("\n\n")
	}
	joined.WriteString(b)
	return joined.String()
}

func (m message) json(listed bool) jsonv.Value {
	members := []jsonv.Member{stringMember("role", string(m.role)), {Key: "content", Value: contentJSON(m.text, listed)}}
	optional := func(key, value string) {
		if value != "" {
			members = append(members, stringMember(key, value))
		}
	}
	optional("reasoning_content", m.reasoning)
	optional("thinking", m.reasoning) // transformers offers both names
	optional("tool_call_id", m.callID)
	optional("name", m.name)
	if len(m.calls) > 0 {
		members = append(members, jsonv.Member{Key: "tool_calls", Value: arrayOf(m.calls, callJSON)})
	}
	return jsonv.NewObject(members...)
}

func callJSON(call ToolCall) jsonv.Value {
	function := jsonv.Member{Key: "function", Value: functionJSON(call)}
	return jsonv.NewObject(stringMember("id", call.ID), stringMember("type", "function"), function)
}

func functionJSON(call ToolCall) jsonv.Value {
	arguments := jsonv.Member{Key: "arguments", Value: argumentsJSON(call)}
	return jsonv.NewObject(stringMember("name", offeredName(call.Namespace, call.Name)), arguments)
}

// argumentsJSON always returns an object: one broken call in a history must not fail every later request.
func argumentsJSON(call ToolCall) jsonv.Value {
	if call.Custom {
		return jsonv.NewObject(stringMember(customKey, call.Arguments))
	}
	v, err := jsonv.Parse(call.Arguments)
	switch {
	case err != nil: // most often cut by the output limit
		var scan jsonScanner
		v, _ = jsonv.Parse(call.Arguments[:scan.advance(call.Arguments)] + scan.closers())
	case v.Kind() == jsonv.String: // encoded twice
		v, _ = jsonv.Parse(v.Str())
	}
	switch {
	case v.Kind() == jsonv.Object:
		return v
	case v.Kind() == jsonv.Null || strings.TrimSpace(call.Arguments) == "":
		return jsonv.NewObject()
	}
	return jsonv.NewObject(stringMember("arguments", call.Arguments))
}
