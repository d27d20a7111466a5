package anthropic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// failureLine is how the model learns of is_error, which templates have no place for.
const failureLine = "[the tool failed]"

// history gathers a request's messages. The errors of its helpers start with the name of the field at fault.
type history struct {
	tools           *toolSet
	messages        []idem.Message
	effort          string // the last that was asked for
	endsInAssistant bool
	hosted          int // blocks left out
}

func (h *history) decode(system jsonv.Value, wire []jsonv.Value) error {
	if len(wire) == 0 {
		return api.Invalid("messages", "messages must hold at least one message")
	}
	parts, err := api.Content(system, "system", h.decodePart)
	if err != nil {
		return api.Invalid("system", "%v", err)
	}
	if len(parts) > 0 && (len(parts) > 1 || parts[0] != idem.Part{}) {
		h.messages = append(h.messages, idem.Message{Role: idem.System, Content: parts})
	}
	lastUser := -1
	for i, m := range wire {
		if role(m) == idem.User {
			lastUser = i
		}
	}
	for i, m := range wire {
		h.effort = cmp.Or(m.Get("output_config").Get("effort").Str(), h.effort)
		if role(m) == idem.System && (api.Missing(m.Get("content")) || i < lastUser && m.Get("clear_at").Str() == "next_user_message") {
			continue
		}
		if err := h.addMessage(m); err != nil {
			return api.Invalid(fmt.Sprintf("messages[%d]", i), "messages[%d].%v", i, err)
		}
	}
	h.endsInAssistant = role(wire[len(wire)-1]) == idem.Assistant && h.messages[len(h.messages)-1].Role == idem.Assistant
	return nil
}

func role(m jsonv.Value) idem.Role { return idem.Role(m.Get("role").Str()) }

func (h *history) addMessage(wire jsonv.Value) error {
	author, content := role(wire), wire.Get("content")
	switch {
	case author != idem.User && author != idem.Assistant && author != idem.System:
		return fmt.Errorf("role is %.40q, but must be user, assistant or system", author)
	case content.Kind() == jsonv.String:
		h.messages = append(h.messages, idem.Message{Role: author, Content: idem.Text(content.Str())})
		return nil
	case content.Kind() != jsonv.Array:
		return errors.New("content must be a string or an array of blocks")
	}
	t := turn{role: author}
	for i, block := range content.Items() {
		if err := h.addBlock(&t, block); err != nil {
			return fmt.Errorf("content[%d].%w", i, err)
		}
	}
	if len(t.pieces) == 0 && author != idem.System {
		t.pieces = []idem.Message{{Role: author}}
	}
	h.messages = append(h.messages, t.pieces...)
	return nil
}

// turn is the blocks of one message, in their order. A Message has its reasoning before its text, and that
// before its calls, so a block that breaks this order starts another.
type turn struct {
	role   idem.Role
	pieces []idem.Message
	result int // one more than the index of the last tool result
}

// last returns the piece to add to, which is a new one unless the last fits.
func (t *turn) last(fits func(*idem.Message) bool) *idem.Message {
	if n := len(t.pieces); n == 0 || t.pieces[n-1].Role != t.role || !fits(&t.pieces[n-1]) {
		t.pieces = append(t.pieces, idem.Message{Role: t.role})
	}
	return &t.pieces[len(t.pieces)-1]
}

func (t *turn) addPart(part idem.Part) {
	var m *idem.Message
	if part.Media != "" && t.result > 0 {
		// Claude Code sends a file that a tool read beside the result. It is the tool's, and refusing it
		// as the user's would fail the agent's turn.
		m = &t.pieces[t.result-1]
	} else {
		m = t.last(func(m *idem.Message) bool { return len(m.ToolCalls) == 0 })
	}
	m.Content = append(m.Content, part)
}

func (h *history) addBlock(t *turn, block jsonv.Value) error {
	if err := api.CheckTexts(block, "id", "tool_use_id", "thinking"); err != nil {
		return err
	}
	switch kind := block.Get("type").Str(); {
	case kind == "thinking" && t.role == idem.Assistant:
		if text := block.Get("thinking").Str(); text != "" {
			t.pieces = append(t.pieces, idem.Message{Role: t.role, Reasoning: text})
		}
	case kind == "redacted_thinking" || kind == "fallback": // another model's, and without text
	case isUnreadable(block):
		h.hosted++
	case strings.HasSuffix(kind, "tool_use") && t.role == idem.Assistant:
		call := idem.ToolCall{ID: block.Get("id").Str(), Name: block.Get("name").Str(), Arguments: api.Arguments(block.Get("input"))}
		if call.Name == "" {
			return errors.New("name is missing")
		}
		m := t.last(func(*idem.Message) bool { return true })
		m.ToolCalls = append(m.ToolCalls, call)
	case kind == "tool_result" && t.role == idem.User, strings.HasSuffix(kind, "_tool_result"):
		parts, err := h.decodeResult(kind, block.Get("content"))
		if err != nil {
			return err
		}
		switch status := block.Get("status").Str(); {
		case status == "running":
			return errors.New("status is running, but a call here has one result; send it once the call has ended")
		case status == "failed" || block.Get("is_error").Bool():
			parts = append(idem.Text(failureLine), parts...)
		}
		t.pieces = append(t.pieces, idem.Message{Role: idem.ToolResult, ToolCallID: block.Get("tool_use_id").Str(), Content: parts})
		t.result = len(t.pieces)
	default:
		parts, err := h.decodePart(block)
		for _, part := range parts {
			t.addPart(part)
		}
		return err
	}
	return nil
}

// isUnreadable reports whether a block records a hosted tool's work, and holds nothing that a model here can
// read. Anthropic encrypts the results of its web search.
func isUnreadable(block jsonv.Value) bool {
	kind, name := block.Get("type").Str(), block.Get("name").Str()
	return kind == "web_search_tool_result" || kind == "mcp_tool_listing" || kind == "server_tool_use" && (name == "web_search" || name == "")
}

// decodeResult also reads the results of hosted tools, each of which has a shape of its own.
func (h *history) decodeResult(kind string, content jsonv.Value) ([]idem.Part, error) {
	switch {
	case kind == "tool_result" || content.Kind() != jsonv.Object:
		return api.Content(content, "content", h.decodePart)
	case content.Get("type").Str() == "web_fetch_result":
		return h.decodeDocument(content.Get("content"))
	default:
		return idem.Text(content.String()), nil
	}
}

func (h *history) decodePart(block jsonv.Value) ([]idem.Part, error) {
	switch kind := block.Get("type").Str(); kind {
	case "text":
		return api.TextPart(block, "text")
	case "tool_reference":
		return idem.Text(h.tools.offer(block.Get("tool_name").Str())), nil
	case "tool_addition", "tool_removal":
		return h.tools.change(block)
	case "compaction":
		changes, err := api.Content(block.Get("tool_changes"), "tool_changes", h.tools.change)
		return append(texts(block, "content"), changes...), err
	case "search_result":
		passages, err := api.Content(block.Get("content"), "content", func(p jsonv.Value) ([]idem.Part, error) { return api.TextPart(p, "text") })
		return append(texts(block, "title", "source"), passages...), err
	case "document":
		return h.decodeDocument(block)
	case "image":
		source := block.Get("source")
		return api.Image(source.Get("data"), source.Get("url")), nil
	case "container_upload":
		return api.Media("document"), nil
	default:
		return nil, fmt.Errorf("type is %.40q, which this model cannot read in this place", kind)
	}
}

func (h *history) decodeDocument(block jsonv.Value) ([]idem.Part, error) {
	parts, err := api.Media("document"), error(nil)
	switch source := block.Get("source"); source.Get("type").Str() {
	case "text":
		parts, err = api.TextPart(source, "data")
	case "content":
		parts, err = api.Content(source.Get("content"), "content", h.decodePart)
	}
	if err != nil {
		return nil, fmt.Errorf("source.%w", err)
	}
	return slices.Concat(texts(block, "title", "context"), parts), nil
}

// texts returns a part for each of the keys that holds any text.
func texts(block jsonv.Value, keys ...string) (parts []idem.Part) {
	for _, key := range keys {
		if text := block.Get(key).Str(); text != "" {
			parts = append(parts, idem.Part{Text: text})
		}
	}
	return parts
}
