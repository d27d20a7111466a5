package responses

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// history gathers a request's items as messages. The pieces of one reply are merged when they are rendered.
type history struct {
	store    *store
	messages []idem.Message
	hosted   int // items left out
	recalled int // bytes taken from the store
}

// recall adds stored messages. A few bytes of a request can name many, so their sum has its own limit.
func (h *history) recall(param string, stored ...idem.Message) error {
	if h.recalled += size(stored); h.recalled > maxStoreBytes {
		return api.Invalid(param, "the stored items that the request refers to are larger than the limit of %d MiB", maxStoreBytes>>20)
	}
	h.messages = append(h.messages, stored...)
	return nil
}

func (h *history) decode(previous *string, input jsonv.Value) error {
	if previous != nil && *previous != "" {
		kept := h.store.get(*previous)
		if kept == nil {
			return forgotten("previous_response_id", "previous_response_not_found", "response", *previous)
		}
		if err := h.recall("previous_response_id", slices.Concat(kept.input, kept.output)...); err != nil {
			return err
		}
	}
	switch {
	case input.Kind() == jsonv.String:
		h.messages = append(h.messages, idem.Message{Role: idem.User, Content: idem.Text(input.Str())})
	case input.Kind() != jsonv.Array && !api.Missing(input):
		return api.Invalid("input", "input must be a string or an array of items")
	}
	for i, item := range input.Items() {
		param := fmt.Sprintf("input[%d]", i)
		switch kind, id := item.Get("type").Str(), item.Get("id").Str(); {
		case kind == "item_reference" || kind == "" && id != "" && api.Missing(item.Get("role")):
			m, ok := h.store.item(id)
			if !ok {
				return forgotten(param, "item_not_found", "item", id)
			}
			if err := h.recall(param, m); err != nil {
				return err
			}
		case isHostedItem(kind):
			h.hosted++
		default:
			m, err := decodeItem(item)
			if err != nil {
				return api.Invalid(param, "%s.%v", param, err)
			}
			h.messages = append(h.messages, m)
		}
	}
	if len(h.messages) == 0 {
		return api.Invalid("input", "input must hold at least one item")
	}
	return nil
}

func forgotten(param, code, what, id string) error {
	return &api.Error{
		Status: http.StatusNotFound, Code: code, Param: param,
		Message: fmt.Sprintf("%s %.80q was not found: only recent responses are kept, until the server stops; send the whole input", what, id),
	}
}

// isHostedItem reports whether an item records the use of a tool that is never offered here. A history
// that began on another server may have such items.
func isHostedItem(kind string) bool {
	stem := strings.TrimSuffix(kind, "_output")
	return strings.HasSuffix(stem, "_call") && stem != "function_call" && stem != "custom_tool_call" ||
		stem == "tool_search" || strings.HasPrefix(kind, "mcp_")
}

// decodeItem's errors start with the name of the field at fault.
func decodeItem(item jsonv.Value) (m idem.Message, err error) {
	switch kind := cmp.Or(item.Get("type").Str(), "message"); kind {
	case "message":
		m.Role = idem.Role(item.Get("role").Str())
		if !slices.Contains([]idem.Role{idem.System, idem.Developer, idem.User, idem.Assistant}, m.Role) {
			return m, fmt.Errorf("role is %.40q, but must be system, developer, user or assistant", m.Role)
		}
		m.Content, err = api.Content(item.Get("content"), "content", decodePart)
	case "reasoning":
		m = idem.Message{Role: idem.Assistant, Reasoning: cmp.Or(joinTexts(item.Get("content")), joinTexts(item.Get("summary")))}
	case "function_call", "custom_tool_call":
		call := idem.ToolCall{
			ID: item.Get("call_id").Str(), Name: item.Get("name").Str(), Namespace: item.Get("namespace").Str(),
			Arguments: api.Arguments(item.Get("arguments")), Custom: kind == "custom_tool_call",
		}
		if call.Custom {
			call.Arguments = item.Get("input").Str()
		}
		if call.Name == "" {
			return m, errors.New("name is missing")
		}
		m = idem.Message{Role: idem.Assistant, ToolCalls: []idem.ToolCall{call}}
	case "function_call_output", "custom_tool_call_output":
		m = idem.Message{Role: idem.ToolResult, ToolCallID: item.Get("call_id").Str()}
		m.Content, err = api.Content(item.Get("output"), "output", decodePart)
	default:
		err = fmt.Errorf("type is %.40q, which this server cannot read", kind)
	}
	return m, err
}

func joinTexts(parts jsonv.Value) string {
	texts := make([]string, len(parts.Items()))
	for i, part := range parts.Items() {
		texts[i] = part.Get("text").Str()
	}
	return strings.Join(texts, "\n\n")
}

func decodePart(part jsonv.Value) (idem.Part, error) {
	switch kind := part.Get("type").Str(); kind {
	case "input_text", "output_text", "text":
		return api.TextPart(part, "text")
	case "refusal":
		return api.TextPart(part, "refusal")
	case "input_image":
		return idem.Part{Media: "image"}, nil
	case "input_file":
		return idem.Part{Media: "document"}, nil
	case "input_audio":
		return idem.Part{Media: "audio"}, nil
	default:
		return idem.Part{}, fmt.Errorf("type is %.40q, but this model reads text parts only", kind)
	}
}
