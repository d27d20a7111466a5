package server

import "time"

type object = map[string]any

func listModels(c *call) error {
	name := c.model.Info().Name
	return c.reply(object{"object": "list", "data": []any{c.model.describe()}, "has_more": false, "first_id": name, "last_id": name})
}

// showModel answers to any name, as the other routes do.
func showModel(c *call) error { return c.reply(c.model.describe()) }

// describe has the fields of OpenAI's model and of Anthropic's, since both ask on the same path.
func (m *loadedModel) describe() object {
	info := m.Info()
	return object{
		"id": info.Name, "object": "model", "created": m.since.Unix(), "owned_by": "idem",
		"max_model_len": info.Context, "system_fingerprint": info.Fingerprint,

		"type": "model", "display_name": info.Name, "created_at": m.since.UTC().Format(time.RFC3339),
		"max_input_tokens": info.Context - 1, "max_tokens": info.Context - 1, "capabilities": capabilities,
		"lifecycle": "active", "line": nil, "deprecated_at": nil, "retires_at": nil, "allowed_fallback_models": []string{},
	}
}

// capabilities say what a request may ask for. Whether the model then reasons is its template's matter.
var capabilities = object{
	"structured_outputs": support(true),
	"effort":             support(true, "low", "medium", "high", "xhigh", "max"),
	"thinking": object{"supported": true, "types": object{
		"adaptive": support(true), "between_tools": support(true), "disabled": support(true), "enabled": support(true),
	}},
	"batch": support(false), "citations": support(false), "code_execution": support(false), "compaction": support(false, "summarize"),
	"async_tools": support(false), "image_input": support(false), "pdf_input": support(false),
	"server_tools":       support(false, "code_execution", "web_search"),
	"context_management": support(false, "clear_thinking_20251015", "clear_tool_uses_20250919", "compact_20260112"),
}

// support words a capability, and its parts alike.
func support(supported bool, parts ...string) object {
	capability := object{"supported": supported}
	for _, part := range parts {
		capability[part] = support(supported)
	}
	return capability
}
