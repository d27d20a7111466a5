package anthropic

import (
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

type historyMessage struct {
	Role    idem.Role   `json:"role"`
	Content jsonv.Value `json:"content"`
}

// history gathers a request's messages. The errors of its helpers start with the name of the field at fault.
type history struct {
	undefined map[string]*idem.Tool // the deferred tools that no message has defined yet
	messages  []idem.Message
	reasoning strings.Builder // of the message being read
	hosted    int             // blocks left out
}

func newHistory(tools []idem.Tool) *history {
	h := &history{undefined: map[string]*idem.Tool{}}
	for i, tool := range slices.Backward(tools) { // of two with one name, the first is used
		if delete(h.undefined, tool.Name); tool.Deferred {
			h.undefined[tool.Name] = &tools[i]
		}
	}
	return h
}

func (h *history) decode(system jsonv.Value, wire []historyMessage) error {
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
	for i, m := range wire {
		if err := h.addMessage(m); err != nil {
			return api.Invalid(fmt.Sprintf("messages[%d]", i), "messages[%d].%v", i, err)
		}
	}
	return nil
}

func (h *history) addMessage(wire historyMessage) error {
	m := idem.Message{Role: wire.Role}
	switch {
	case m.Role != idem.User && m.Role != idem.Assistant && m.Role != idem.System:
		return fmt.Errorf("role is %.40q, but must be user, assistant or system", m.Role)
	case wire.Content.Kind() == jsonv.String:
		m.Content = idem.Text(wire.Content.Str())
	case wire.Content.Kind() != jsonv.Array:
		return errors.New("content must be a string or an array of blocks")
	}
	before := len(h.messages)
	for i, block := range wire.Content.Items() {
		if err := h.addBlock(&m, block); err != nil {
			return fmt.Errorf("content[%d].%w", i, err)
		}
	}
	m.Reasoning = h.reasoning.String()
	h.reasoning.Reset()
	if len(h.messages) > before {
		// Claude Code sends a file that a tool read beside the result. It is the tool's, and refusing it
		// as the user's would fail the agent's turn.
		result := &h.messages[len(h.messages)-1]
		m.Content = slices.DeleteFunc(m.Content, func(p idem.Part) bool {
			if p.Media != "" {
				result.Content = append(result.Content, p)
			}
			return p.Media != ""
		})
		if len(m.Content) == 0 {
			return nil
		}
	}
	h.messages = append(h.messages, m)
	return nil
}

// addBlock adds to m, except that a tool's result becomes a message ahead of it.
func (h *history) addBlock(m *idem.Message, block jsonv.Value) error {
	switch kind := block.Get("type").Str(); {
	case kind == "thinking" && m.Role == idem.Assistant:
		h.reasoning.WriteString(block.Get("thinking").Str())
	case kind == "redacted_thinking": // another model's, and encrypted
	case kind == "tool_use" && m.Role == idem.Assistant:
		call := idem.ToolCall{ID: block.Get("id").Str(), Name: block.Get("name").Str(), Arguments: api.Arguments(block.Get("input"))}
		if call.Name == "" {
			return errors.New("name is missing")
		}
		m.ToolCalls = append(m.ToolCalls, call)
	case kind == "tool_result" && m.Role == idem.User:
		parts, err := api.Content(block.Get("content"), "content", h.decodePart)
		if err != nil {
			return err
		}
		if block.Get("is_error").Bool() {
			parts = append(idem.Text(failureLine), parts...)
		}
		h.messages = append(h.messages, idem.Message{Role: idem.ToolResult, ToolCallID: block.Get("tool_use_id").Str(), Content: parts})
	case strings.HasSuffix(kind, "_tool_use") || strings.HasSuffix(kind, "_tool_result"):
		h.hosted++
	default:
		part, err := h.decodePart(block)
		if err != nil {
			return err
		}
		m.Content = append(m.Content, part)
	}
	return nil
}

func (h *history) decodePart(block jsonv.Value) (idem.Part, error) {
	switch kind := block.Get("type").Str(); kind {
	case "text":
		return api.TextPart(block, "text")
	case "tool_reference":
		return idem.Part{Text: h.defineTool(block.Get("tool_name").Str())}, nil
	case "search_result":
		lines := []string{block.Get("title").Str(), block.Get("source").Str()}
		for _, passage := range block.Get("content").Items() {
			lines = append(lines, passage.Get("text").Str())
		}
		return idem.Part{Text: strings.Join(lines, "\n")}, nil
	case "image", "document":
		if source := block.Get("source"); source.Get("type").Str() == "text" {
			return idem.Part{Text: source.Get("data").Str()}, nil
		}
		return idem.Part{Media: kind}, nil
	default:
		return idem.Part{}, fmt.Errorf("type is %.40q, which this model cannot read in this place", kind)
	}
}

// defineTool words what a client's tool search found. It is where the model first sees a deferred tool.
func (h *history) defineTool(name string) string {
	members := []jsonv.Member{{Key: "name", Value: jsonv.NewString(name)}}
	if tool := h.undefined[name]; tool != nil {
		parameters, _ := jsonv.Parse(tool.Parameters.String()) // it was parsed before
		members = append(members,
			jsonv.Member{Key: "description", Value: jsonv.NewString(tool.Description)},
			jsonv.Member{Key: "parameters", Value: parameters})
		delete(h.undefined, name) // once is enough, and it bounds the prompt by the request
	}
	return "You may now call this tool: " + string(jsonv.NewObject(members...).Append(nil, jsonv.Python))
}
