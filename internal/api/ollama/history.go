package ollama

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

// history gathers a request's messages. Its errors start with the name of the field at fault.
type history struct {
	messages   []idem.Message
	unanswered []idem.ToolCall // of the last message that had calls
}

func (h *history) add(wire jsonv.Value) error {
	if err := api.CheckTexts(wire, "content", "thinking", "tool_name", "tool_call_id"); err != nil {
		return err
	}
	for _, key := range []string{"images", "tool_calls"} {
		if v := wire.Get(key); !api.Missing(v) && v.Kind() != jsonv.Array {
			return fmt.Errorf("%s must be an array", key)
		}
	}
	m := idem.Message{
		Role: idem.Role(strings.ToLower(wire.Get("role").Str())), Reasoning: wire.Get("thinking").Str(),
		Content: content(wire.Get("content").Str(), wire.Get("images").Items()),
	}
	for i, item := range wire.Get("tool_calls").Items() {
		function := item.Get("function")
		// An id that is left out follows from the place, so that the prompt stays the same as the history grows.
		id := cmp.Or(item.Get("id").Str(), fmt.Sprintf("call%05d_%d", len(h.messages), i))
		m.ToolCalls = append(m.ToolCalls, idem.ToolCall{ID: id, Name: function.Get("name").Str(), Arguments: api.Arguments(function.Get("arguments"))})
		if function.Get("name").Str() == "" {
			return fmt.Errorf("tool_calls[%d].function.name is missing", i)
		}
	}
	switch {
	case !slices.Contains([]idem.Role{idem.System, idem.User, idem.Assistant, idem.ToolResult}, m.Role):
		return fmt.Errorf("role is %.40q, but must be system, user, assistant or tool", m.Role)
	case len(m.ToolCalls) > 0 && m.Role != idem.Assistant:
		return errors.New("role must be assistant in a message with calls")
	case len(m.ToolCalls) > 0:
		h.unanswered = slices.Clone(m.ToolCalls)
	case m.Role == idem.ToolResult:
		m.Name, m.ToolCallID = wire.Get("tool_name").Str(), wire.Get("tool_call_id").Str()
		h.tie(&m)
	}
	h.messages = append(h.messages, m)
	return nil
}

// tie gives a result the id of the first call that it can answer, since most clients send none.
func (h *history) tie(result *idem.Message) {
	i := slices.IndexFunc(h.unanswered, func(call idem.ToolCall) bool {
		return call.ID == cmp.Or(result.ToolCallID, call.ID) && call.Name == cmp.Or(result.Name, call.Name)
	})
	if i >= 0 {
		result.ToolCallID = h.unanswered[i].ID
		h.unanswered = slices.Delete(h.unanswered, i, i+1)
	}
}
