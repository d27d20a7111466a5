package openai

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

func decodeMessages(f *api.Fields) []idem.Message {
	wire := f.List("messages")
	if len(wire) == 0 {
		f.Refuse("messages", "must hold at least one message")
	}
	h := history{unanswered: map[string]string{}}
	for i, m := range wire {
		if err := h.add(m); err != nil {
			f.Check(api.Invalid(fmt.Sprintf("messages[%d]", i), "messages[%d].%v", i, err))
			break
		}
	}
	return h.messages
}

// history gathers a request's messages. Its errors start with the name of the field at fault.
type history struct {
	messages   []idem.Message
	unanswered map[string]string // by a function's name, the id of its last call that has no result
}

func (h *history) add(wire jsonv.Value) error {
	if err := api.CheckTexts(wire, "name", "tool_call_id", "refusal"); err != nil {
		return err
	}
	m := idem.Message{Role: idem.Role(wire.Get("role").Str()), Name: wire.Get("name").Str(), ToolCallID: wire.Get("tool_call_id").Str()}
	switch m.Role {
	case idem.System, idem.Developer, idem.User, idem.Assistant, idem.ToolResult:
	case "function": // the result of a function_call, which only its name ties to the call
		m.Role, m.ToolCallID = idem.ToolResult, cmp.Or(m.ToolCallID, h.unanswered[m.Name])
		delete(h.unanswered, m.Name)
	default:
		return fmt.Errorf("role is %.40q, but must be system, developer, user, assistant, tool or function", m.Role)
	}
	if err := cmp.Or(decodeContent(&m, wire), h.decodeCalls(&m, wire)); err != nil {
		return err
	}
	h.messages = append(h.messages, m)
	return nil
}

func decodeContent(m *idem.Message, wire jsonv.Value) (err error) {
	var thoughts []string
	m.Content, err = api.Content(wire.Get("content"), "content", func(part jsonv.Value) ([]idem.Part, error) {
		if kind := part.Get("type").Str(); m.Role == idem.Assistant && (kind == "thinking" || kind == "reasoning") {
			thoughts = append(thoughts, api.Reasoning(part))
			return nil, nil
		}
		return decodePart(part)
	})
	if refusal := wire.Get("refusal").Str(); refusal != "" {
		m.Content = append(m.Content, idem.Part{Text: refusal})
	}
	if !api.Missing(wire.Get("audio")) {
		m.Content = append(m.Content, api.Media("audio")...)
	}
	// Clients that serve several providers repeat the reasoning under more than one name.
	m.Reasoning = strings.Join(thoughts, "\n\n")
	for _, key := range []string{"reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks"} {
		if m.Reasoning == "" {
			m.Reasoning = api.Reasoning(wire.Get(key))
		}
	}
	return err
}

func (h *history) decodeCalls(m *idem.Message, wire jsonv.Value) error {
	calls := wire.Get("tool_calls")
	if !api.Missing(calls) && calls.Kind() != jsonv.Array {
		return errors.New("tool_calls must be an array")
	}
	for i, item := range calls.Items() {
		kind, key := "function", "arguments"
		if item.Get("type").Str() == "custom" {
			kind, key = "custom", "input"
		}
		call := idem.ToolCall{
			ID: item.Get("id").Str(), Name: item.Get(kind).Get("name").Str(), Arguments: api.Arguments(item.Get(kind).Get(key)), Custom: kind == "custom",
		}
		if err := api.CheckTexts(item, "id"); err != nil {
			return fmt.Errorf("tool_calls[%d].%w", i, err)
		}
		if call.Name == "" {
			return fmt.Errorf("tool_calls[%d].%s.name is missing", i, kind)
		}
		m.ToolCalls = append(m.ToolCalls, call)
	}
	if legacy := wire.Get("function_call"); !api.Missing(legacy) {
		// Its id follows from its place, so that the prompt stays the same as the history grows.
		call := idem.ToolCall{ID: fmt.Sprintf("call%05d", len(h.messages)), Name: legacy.Get("name").Str(), Arguments: api.Arguments(legacy.Get("arguments"))}
		if call.Name == "" {
			return errors.New("function_call.name is missing")
		}
		// Gateways repeat the first of tool_calls here.
		if len(m.ToolCalls) == 0 || m.ToolCalls[0].Name != call.Name || m.ToolCalls[0].Arguments != call.Arguments {
			m.ToolCalls = append(m.ToolCalls, call)
		}
	}
	if len(m.ToolCalls) > 0 && m.Role != idem.Assistant {
		return errors.New("role must be assistant in a message with calls")
	}
	for _, call := range m.ToolCalls {
		h.unanswered[call.Name] = call.ID
	}
	return nil
}

func decodePart(part jsonv.Value) ([]idem.Part, error) {
	switch kind := part.Get("type").Str(); kind {
	case "text", "refusal": // each has its text under its own name
		return api.TextPart(part, kind)
	case "image_url":
		return api.ImageURL(part), nil
	case "input_audio":
		return api.Media("audio"), nil
	case "file":
		return api.Media("document"), nil
	default:
		return nil, fmt.Errorf("type is %.40q, but only parts of type text and image_url are read", kind)
	}
}
