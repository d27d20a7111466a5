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
	offered  toolList    // by the request
	added    []idem.Tool // by items
	effort   string      // as the last configuration_update set it
	begun    bool        // there is a message besides instructions

	hosted, encrypted int // items and texts left out
	recalled          int // bytes taken from the store
}

// recall notes stored bytes that the request refers to. A few bytes of it can name many, so their sum has
// its own limit.
func (h *history) recall(param string, bytes int) error {
	h.recalled += bytes
	if h.recalled > maxStoreBytes {
		return api.Invalid(param, "the stored items that the request refers to are larger than the limit of %d MiB", maxStoreBytes>>20)
	}
	return nil
}

func (h *history) append(messages ...idem.Message) {
	for _, m := range messages {
		h.begun = h.begun || m.Role != idem.System && m.Role != idem.Developer
	}
	h.messages = append(h.messages, messages...)
}

func (h *history) decode(previous string, input jsonv.Value) error {
	if previous != "" {
		r := h.store.get(previous)
		if r == nil {
			return forgotten("previous_response_id", "previous_response_not_found", "response", previous)
		}
		if err := h.recall("previous_response_id", r.bytes); err != nil {
			return err
		}
		h.append(slices.Concat(r.input, r.output)...)
		h.added, h.effort = slices.Clip(r.tools), r.effort
	}
	switch {
	case input.Kind() == jsonv.String:
		h.append(idem.Message{Role: idem.User, Content: idem.Text(input.Str())})
	case input.Kind() != jsonv.Array && !api.Missing(input):
		return api.Invalid("input", "input must be a string or an array of items")
	}
	for i, item := range input.Items() {
		param := fmt.Sprintf("input[%d]", i)
		if kind, id := item.Get("type").Str(), item.Get("id").Str(); kind == "item_reference" || kind == "" && id != "" && api.Missing(item.Get("role")) {
			m, ok := h.store.item(id)
			if !ok {
				return forgotten(param, "item_not_found", "item", id)
			}
			if err := h.recall(param, size(m)); err != nil {
				return err
			}
			h.append(m)
		} else if err := h.addItem(item); err != nil {
			return api.Invalid(param, "%s.%v", param, err)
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

// clientCalls are the calls that the client itself runs, with the keys of their arguments. All but the first
// two are of tools that are not offered here, but a history that began on another server may have them.
var clientCalls = map[string]string{
	"function_call": "arguments", "custom_tool_call": "input",
	"local_shell_call": "action", "shell_call": "action", "apply_patch_call": "operation",
}

// addItem's errors start with the name of the field at fault.
func (h *history) addItem(item jsonv.Value) error {
	if err := api.CheckTexts(item, "call_id", "name", "namespace"); err != nil {
		return err
	}
	kind := cmp.Or(item.Get("type").Str(), "message")
	stem := strings.TrimSuffix(kind, "_output")
	switch {
	case kind == "message":
		return h.addMessage(item)
	case kind == "reasoning":
		if text := api.Reasoning(item); text != "" {
			h.append(idem.Message{Role: idem.Assistant, Reasoning: text})
		}
	case clientCalls[kind] != "":
		return h.addCall(kind, item)
	case clientCalls[stem] != "":
		return h.addResult(kind, item)
	case kind == "agent_message":
		return h.addAgentMessage(item)
	case kind == "additional_tools" || kind == "tool_search_output":
		return h.addTools(item)
	case kind == "context_compaction" && api.Missing(item.Get("encrypted_content")): // only marks the place
	case kind == "compaction" || kind == "compaction_summary" || kind == "context_compaction":
		summary, err := h.decrypt(item, "summary of the earlier conversation")
		h.append(idem.Message{Role: idem.User, Content: summary})
		return err
	case kind == "compaction_trigger":
		return errors.New("type is compaction_trigger, but this server does not compact; ask for a summary in a message")
	case kind == "configuration_update":
		h.effort = cmp.Or(item.Get("reasoning").Get("effort").Str(), h.effort)
	case hostedCalls[kind].output != "" && !api.Missing(item.Get(hostedCalls[kind].output)):
		h.addHostedCall(kind, item)
	case strings.HasSuffix(stem, "_call") || strings.HasPrefix(kind, "mcp_"):
		h.hosted++
	default:
		return fmt.Errorf("type is %.40q, which this server cannot read", kind)
	}
	return nil
}

func (h *history) addMessage(item jsonv.Value) error {
	role := idem.Role(item.Get("role").Str())
	if !slices.Contains([]idem.Role{idem.System, idem.Developer, idem.User, idem.Assistant}, role) {
		return fmt.Errorf("role is %.40q, but must be system, developer, user or assistant", role)
	}
	if len(item.Get("tool_calls").Items()) > 0 {
		return errors.New("tool_calls belongs to Chat Completions; send each call as an item of type function_call")
	}
	parts, err := api.Content(item.Get("content"), "content", h.decodePart)
	h.append(idem.Message{Role: role, Content: parts})
	return err
}

func callID(item jsonv.Value) string { return cmp.Or(item.Get("call_id").Str(), item.Get("id").Str()) }

func (h *history) addCall(kind string, item jsonv.Value) error {
	call := idem.ToolCall{
		ID: callID(item), Name: item.Get("name").Str(), Namespace: item.Get("namespace").Str(),
		Arguments: api.Arguments(item.Get(clientCalls[kind])), Custom: kind == "custom_tool_call",
	}
	if kind != "function_call" && !call.Custom {
		call.Name = strings.TrimSuffix(kind, "_call")
	}
	if call.Name == "" {
		return errors.New("name is missing")
	}
	h.append(idem.Message{Role: idem.Assistant, ToolCalls: []idem.ToolCall{call}})
	return nil
}

func (h *history) addResult(kind string, item jsonv.Value) error {
	output := item.Get("output")
	switch kind {
	case "shell_call_output": // a list of commands' streams and outcomes
		output = jsonv.NewString(api.Arguments(output))
	case "apply_patch_call_output":
		output = jsonv.NewString(cmp.Or(output.Str(), item.Get("status").Str()))
	}
	parts, err := api.Content(output, "output", h.decodePart)
	h.append(idem.Message{Role: idem.ToolResult, ToolCallID: callID(item), Content: parts})
	return err
}

// hostedCalls are the calls that a provider ran and whose items may hold the result, with their keys.
var hostedCalls = map[string]struct{ arguments, output string }{
	"mcp_call": {"arguments", "output"}, "code_interpreter_call": {"code", "outputs"}, "file_search_call": {"queries", "results"},
}

func (h *history) addHostedCall(kind string, item jsonv.Value) {
	keys := hostedCalls[kind]
	call := idem.ToolCall{
		ID: callID(item), Name: cmp.Or(item.Get("name").Str(), strings.TrimSuffix(kind, "_call")), Arguments: api.Arguments(item.Get(keys.arguments)),
	}
	h.append(
		idem.Message{Role: idem.Assistant, ToolCalls: []idem.ToolCall{call}},
		idem.Message{Role: idem.ToolResult, ToolCallID: call.ID, Content: idem.Text(api.Arguments(item.Get(keys.output)))})
}

// addAgentMessage reads what one of Codex's agents tells another, to which it is a user's message.
func (h *history) addAgentMessage(item jsonv.Value) error {
	parts, err := api.Content(item.Get("content"), "content", h.decodePart)
	// Codex names the sender in the text, but its first versions did not.
	if author := item.Get("author").Str(); author != "" && (len(parts) == 0 || !strings.Contains(parts[0].Text, "Sender: "+author)) {
		parts = append(idem.Text("Sender: "+author), parts...)
	}
	h.append(idem.Message{Role: idem.User, Content: parts})
	return err
}

// addTools lists the tools of an item that precedes the conversation, and defines later ones in their place.
func (h *history) addTools(item jsonv.Value) error {
	var list toolList
	if err := list.add(item.Get("tools").Items(), "tools", ""); err != nil {
		return err
	}
	h.offered.hosted += list.hosted
	if h.begun && len(list.tools) > 0 {
		m := idem.Message{Role: idem.Developer}
		for i := range list.tools {
			list.tools[i].Deferred = true
			m.Content = append(m.Content, idem.Part{Text: api.Offer(list.tools[i])})
		}
		h.append(m)
	}
	h.added = append(h.added, list.tools...)
	return nil
}

// decrypt reads an encrypted_content. With a provider that encrypts nothing, Codex puts plain text there.
// What OpenAI has encrypted is a Fernet token, which nobody else can read.
func (h *history) decrypt(holder jsonv.Value, what string) ([]idem.Part, error) {
	parts, err := api.TextPart(holder, "encrypted_content")
	if err == nil && strings.HasPrefix(parts[0].Text, "gAAAA") && !strings.Contains(parts[0].Text, " ") {
		h.encrypted++
		parts = idem.Text("[" + what + " left out: another provider encrypted it]")
	}
	return parts, err
}

func (h *history) decodePart(part jsonv.Value) ([]idem.Part, error) {
	switch kind := part.Get("type").Str(); kind {
	case "input_text", "output_text", "text":
		return api.TextPart(part, "text")
	case "refusal":
		return api.TextPart(part, "refusal")
	case "encrypted_content":
		return h.decrypt(part, "text")
	case "input_image":
		return api.ImageURL(part), nil
	case "input_file":
		return api.Media("document"), nil
	case "input_audio":
		return api.Media("audio"), nil
	default:
		return nil, fmt.Errorf("type is %.40q, but only text parts and input_image are read", kind)
	}
}
