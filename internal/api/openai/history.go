package openai

import (
	"cmp"
	"fmt"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

type historyMessage struct {
	Role             string        `json:"role"`
	Content          jsonv.Value   `json:"content"`
	Name             string        `json:"name"`
	ReasoningContent string        `json:"reasoning_content"`
	Reasoning        jsonv.Value   `json:"reasoning"` // some clients keep an object here
	ToolCalls        []historyCall `json:"tool_calls"`
	ToolCallID       string        `json:"tool_call_id"`
}

type historyCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string      `json:"name"`
		Arguments jsonv.Value `json:"arguments"`
	} `json:"function"`
}

func decodeMessages(wire []historyMessage) ([]idem.Message, error) {
	if len(wire) == 0 {
		return nil, api.Invalid("messages", "messages must hold at least one message")
	}
	messages := make([]idem.Message, len(wire))
	for i := range wire {
		var err error
		if messages[i], err = wire[i].decode(); err != nil {
			return nil, api.Invalid(fmt.Sprintf("messages[%d]", i), "messages[%d].%v", i, err)
		}
	}
	return messages, nil
}

// decode's errors start with the name of the field at fault.
func (m *historyMessage) decode() (message idem.Message, err error) {
	message = idem.Message{
		Role: idem.Role(m.Role), Name: m.Name, ToolCallID: m.ToolCallID,
		Reasoning: cmp.Or(m.ReasoningContent, m.Reasoning.Str()),
	}
	switch message.Role {
	case idem.System, idem.Developer, idem.User, idem.Assistant, idem.ToolResult:
	default:
		return message, fmt.Errorf("role is %.40q, but must be system, developer, user, assistant or tool", m.Role)
	}
	for i, call := range m.ToolCalls {
		if call.Function.Name == "" {
			return message, fmt.Errorf("tool_calls[%d].function.name is missing", i)
		}
		arguments := api.Arguments(call.Function.Arguments)
		message.ToolCalls = append(message.ToolCalls, idem.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: arguments})
	}
	message.Content, err = api.Content(m.Content, "content", decodePart)
	return message, err
}

func decodePart(part jsonv.Value) (idem.Part, error) {
	switch kind := part.Get("type").Str(); kind {
	case "text", "refusal": // each keeps its text under its own name
		return api.TextPart(part, kind)
	case "image_url":
		return idem.Part{Media: "image"}, nil
	case "input_audio":
		return idem.Part{Media: "audio"}, nil
	case "file":
		return idem.Part{Media: "document"}, nil
	default:
		return idem.Part{}, fmt.Errorf("type is %.40q, but this model reads parts of type text only", kind)
	}
}
