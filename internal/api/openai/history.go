package openai

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/jsonv"
)

type historyMessage struct {
	Role             string        `json:"role"`
	Content          idem.JSON     `json:"content"`
	Name             string        `json:"name"`
	ReasoningContent string        `json:"reasoning_content"`
	Reasoning        idem.JSON     `json:"reasoning"` // some clients keep an object here
	ToolCalls        []historyCall `json:"tool_calls"`
	ToolCallID       string        `json:"tool_call_id"`
}

type historyCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string    `json:"name"`
		Arguments idem.JSON `json:"arguments"`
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
		arguments := call.Function.Arguments.Str()
		if call.Function.Arguments.Kind() == jsonv.Object {
			arguments = call.Function.Arguments.String()
		}
		message.ToolCalls = append(message.ToolCalls, idem.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: arguments})
	}
	message.Content, err = decodeContent(m.Content)
	return message, err
}

func decodeContent(content idem.JSON) ([]idem.Part, error) {
	switch {
	case api.Missing(content):
		return nil, nil
	case content.Kind() == jsonv.String:
		return idem.Text(content.Str()), nil
	case content.Kind() != jsonv.Array:
		return nil, errors.New("content must be a string or an array of parts")
	}
	parts := make([]idem.Part, len(content.Items()))
	for i, part := range content.Items() {
		switch kind := part.Get("type").Str(); kind {
		case "text", "refusal": // each keeps its text under its own name
			if part.Get(kind).Kind() != jsonv.String {
				return nil, fmt.Errorf("content[%d].%s must be a string", i, kind)
			}
			parts[i].Text = part.Get(kind).Str()
		case "image_url":
			parts[i].Media = "image"
		case "input_audio":
			parts[i].Media = "audio"
		case "file":
			parts[i].Media = "document"
		default:
			return nil, fmt.Errorf("content[%d].type is %.40q, but this model reads parts of type text only", i, kind)
		}
	}
	return parts, nil
}
