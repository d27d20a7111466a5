package server

import (
	"time"

	"github.com/idem-llm/idem"
)

type object = map[string]any

func listModels(c *call) error {
	list := object{"object": "list", "has_more": false, "first_id": nil, "last_id": nil}
	data := []any{}
	for i, offer := range c.model.offers() {
		if i == 0 {
			list["first_id"] = offer.Info.Name
		}
		data, list["last_id"] = append(data, c.describe(offer)), offer.Info.Name
	}
	list["data"] = data
	return c.reply(list)
}

func showModel(c *call) error {
	offer, err := c.offer(c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return c.reply(c.describe(offer))
}

// describe has the fields of OpenAI's model and of Anthropic's, since both ask on the same path.
func (c *call) describe(offer idem.Offer) object {
	info, since := &offer.Info, c.model.since
	longest := max(info.Context-1, 0)
	return object{
		"id": info.Name, "object": "model", "created": since.Unix(), "owned_by": "idem",
		"max_model_len": info.Context, "system_fingerprint": info.Fingerprint, "loaded": offer.Model != nil,

		"type": "model", "display_name": info.Name, "created_at": since.UTC().Format(time.RFC3339),
		"max_input_tokens": longest, "max_tokens": longest, "capabilities": capabilities(info),
		"lifecycle": "active", "line": nil, "deprecated_at": nil, "retires_at": nil, "allowed_fallback_models": []string{},
	}
}

// capabilities say what a request may ask for. Whether the model then reasons is its template's matter.
func capabilities(info *idem.Info) object {
	return object{
		"structured_outputs": support(true),
		"effort":             support(true, "low", "medium", "high", "xhigh", "max"),
		"thinking": object{"supported": true, "types": object{
			"adaptive": support(true), "between_tools": support(true), "disabled": support(true), "enabled": support(true),
		}},
		"batch": support(false), "citations": support(false), "code_execution": support(false), "compaction": support(false, "summarize"),
		"async_tools": support(false), "image_input": support(info.Images), "pdf_input": support(false),
		"server_tools":       support(false, "code_execution", "web_search"),
		"context_management": support(false, "clear_thinking_20251015", "clear_tool_uses_20250919", "compact_20260112"),
	}
}

// support words a capability, and its parts alike.
func support(supported bool, parts ...string) object {
	capability := object{"supported": supported}
	for _, part := range parts {
		capability[part] = support(supported)
	}
	return capability
}
