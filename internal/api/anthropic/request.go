package anthropic

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

type request struct {
	api.SharedFields
	System        jsonv.Value      `json:"system"`
	Messages      []historyMessage `json:"messages"`
	MaxTokens     *int             `json:"max_tokens"`
	StopSequences []string         `json:"stop_sequences"`
	Tools         []jsonv.Value    `json:"tools"`
	ToolChoice    toolChoice       `json:"tool_choice"`
	Thinking      thinking         `json:"thinking"`
	OutputConfig  struct {
		Effort string `json:"effort"`
		Format format `json:"format"`
	} `json:"output_config"`
	OutputFormat       format        `json:"output_format"` // where the beta had it
	MCPServers         []jsonv.Value `json:"mcp_servers"`
	ChatTemplateKwargs jsonv.Value   `json:"chat_template_kwargs"`
}

type format struct {
	Type   string      `json:"type"`
	Schema jsonv.Value `json:"schema"`
}

// Decode implements api.Dialect.
func (Messages) Decode(body []byte) (*api.Request, error) {
	var wire request
	err := api.Unmarshal(body, &wire)
	if err != nil {
		return nil, err
	}
	decoded := wire.NewRequest()
	decoded.Settings.Stop = wire.StopSequences
	if decoded.Settings.MaxTokens, err = api.OutputLimit("max_tokens", wire.MaxTokens); err != nil {
		return nil, err
	}
	c := &idem.Conversation{SingleCall: wire.ToolChoice.DisableParallel, TemplateArgs: api.Public(wire.ChatTemplateKwargs)}
	if c.Tools, err = decodeTools(wire.Tools); err != nil {
		return nil, err
	}
	past := newHistory(c.Tools)
	if err := past.decode(wire.System, wire.Messages); err != nil {
		return nil, err
	}
	c.Messages, c.Continue = past.messages, wire.Messages[len(wire.Messages)-1].Role == idem.Assistant
	if c.ToolChoice, err = wire.ToolChoice.decode(wire.Tools); err != nil {
		return nil, err
	}
	if c.Thinking, err = wire.Thinking.decode(wire.OutputConfig.Effort); err != nil {
		return nil, err
	}
	output := wire.OutputConfig.Format
	if output.Type == "" {
		output = wire.OutputFormat
	}
	// This API has no switch for it: a format is always a promise.
	if c.Response, err = api.ResponseFormat("output_config.format", output.Type, output.Schema, true); err != nil {
		return nil, err
	}
	decoded.Conversation = c
	decoded.Notes = append(
		api.LeftOut(len(wire.Tools)-len(c.Tools)+len(wire.MCPServers), "hosted tools"),
		api.LeftOut(past.hosted, "blocks of hosted tools")...)
	decoded.NewEncoder = newEncoder
	return decoded, nil
}

// isHosted is also true of the client tools whose schemas only Anthropic's models know, such as bash_20250124.
func isHosted(tool jsonv.Value) bool {
	kind := tool.Get("type").Str()
	return kind != "" && kind != "custom"
}

func decodeTools(wire []jsonv.Value) ([]idem.Tool, error) {
	// Tools that only a hosted search could find would be out of the model's reach, so they are listed.
	hostedSearch := slices.ContainsFunc(wire, func(t jsonv.Value) bool { return strings.HasPrefix(t.Get("type").Str(), "tool_search") })
	var tools []idem.Tool
	for i, definition := range wire {
		if isHosted(definition) {
			continue
		}
		tool, err := api.Function(definition, fmt.Sprintf("tools[%d]", i), "input_schema")
		if err != nil {
			return nil, err
		}
		tool.Deferred = definition.Get("defer_loading").Bool() && !hostedSearch
		tools = append(tools, tool)
	}
	return tools, nil
}

type toolChoice struct {
	Type            string `json:"type"`
	Name            string `json:"name"`
	DisableParallel bool   `json:"disable_parallel_tool_use"`
}

func (c *toolChoice) decode(tools []jsonv.Value) (idem.ToolChoice, error) {
	switch c.Type {
	case "", "auto":
		return idem.ToolChoice{Mode: idem.ChoiceAuto}, nil
	case "none":
		return idem.ToolChoice{Mode: idem.ChoiceNone}, nil
	case "any":
		return idem.ToolChoice{Mode: idem.ChoiceRequired}, nil
	case "tool":
		for _, tool := range tools {
			if isHosted(tool) && tool.Get("name").Str() == c.Name {
				return idem.ToolChoice{}, api.Invalid("tool_choice", "tool_choice names %.80q, but hosted tools cannot be run here", c.Name)
			}
		}
		return idem.ToolChoice{Mode: idem.ChoiceNamed, Name: c.Name}, nil
	default:
		return idem.ToolChoice{}, api.Invalid("tool_choice", "tool_choice.type must be auto, any, tool or none")
	}
}

type thinking struct {
	Type   string `json:"type"`
	Budget int    `json:"budget_tokens"`
}

func (t *thinking) decode(effort string) (idem.Thinking, error) {
	switch t.Type {
	case "":
		return idem.Thinking{Effort: effort}, nil
	case "disabled":
		return idem.Thinking{Mode: idem.ThinkingOff}, nil
	case "enabled", "adaptive", "between_tools":
		return idem.Thinking{Mode: idem.ThinkingOn, Effort: effort, Budget: t.Budget}, nil
	default:
		return idem.Thinking{}, api.Invalid("thinking", "thinking.type must be enabled, adaptive, between_tools or disabled")
	}
}
