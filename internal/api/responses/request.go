package responses

import (
	"slices"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Echoed are the fields of a request that its response repeats. The name has a capital so that it is
// told from wire names in error paths.
type Echoed struct {
	Instructions       *string       `json:"instructions"`
	PreviousResponseID *string       `json:"previous_response_id"`
	MaxOutputTokens    *int          `json:"max_output_tokens"`
	Tools              []jsonv.Value `json:"tools"`
	ToolChoice         jsonv.Value   `json:"tool_choice"`
	ParallelToolCalls  bool          `json:"parallel_tool_calls"`
	Reasoning          jsonv.Value   `json:"reasoning"`
	Text               jsonv.Value   `json:"text"`
	Metadata           jsonv.Value   `json:"metadata"`
	Store              bool          `json:"store"`
}

type request struct {
	api.SharedFields
	Echoed
	Input               jsonv.Value `json:"input"`
	Background          bool        `json:"background"`
	Conversation        jsonv.Value `json:"conversation"`
	Prompt              jsonv.Value `json:"prompt"`
	TopLogprobs         int         `json:"top_logprobs"`
	Include             []string    `json:"include"`
	ThinkingTokenBudget *int        `json:"thinking_token_budget"`
	ChatTemplateKwargs  jsonv.Value `json:"chat_template_kwargs"`
}

// Decode implements api.Dialect.
func (d *Dialect) Decode(body []byte) (*api.Request, error) {
	wire := request{Echoed: Echoed{ParallelToolCalls: true, Store: true}}
	err := api.Unmarshal(body, &wire)
	if err != nil {
		return nil, err
	}
	if err := wire.check(); err != nil {
		return nil, err
	}
	decoded := wire.NewRequest()
	decoded.StreamsOverflow = true // Codex recognises it only in response.failed
	if decoded.Settings.MaxTokens, err = api.OutputLimit("max_output_tokens", wire.MaxOutputTokens); err != nil {
		return nil, err
	}
	past := history{store: d.store}
	if err := past.decode(wire.PreviousResponseID, wire.Input); err != nil {
		return nil, err
	}
	c := &idem.Conversation{
		Messages: past.messages, SingleCall: !wire.ParallelToolCalls, TemplateArgs: api.Public(wire.ChatTemplateKwargs),
		Thinking: api.Thinking(wire.Reasoning.Get("effort").Str(), wire.ThinkingTokenBudget),
	}
	// Instructions are not part of the stored history: each request brings its own.
	if text := wire.Instructions; text != nil && *text != "" {
		c.Messages = slices.Concat([]idem.Message{{Role: idem.System, Content: idem.Text(*text)}}, c.Messages)
	}
	var offered toolList
	if err := offered.add(wire.Tools, "tools", ""); err != nil {
		return nil, err
	}
	if c.Tools, c.ToolChoice, err = decodeToolChoice(wire.ToolChoice, offered.tools); err != nil {
		return nil, err
	}
	format := wire.Text.Get("format")
	if c.Response, err = api.ResponseFormat("text.format", format.Get("type").Str(), format.Get("schema"), format.Get("strict").Bool()); err != nil {
		return nil, err
	}
	decoded.Conversation = c
	decoded.Notes = append(api.LeftOut(offered.hosted, "hosted tools"), api.LeftOut(past.hosted, "items of hosted tools")...)
	echo, settings := wire.Echoed, &decoded.Settings
	decoded.NewEncoder = func(x *api.Exchange) api.Encoder { return newEncoder(x, echo, settings, &past) }
	return decoded, nil
}

func (r *request) check() error {
	switch {
	case r.Background:
		return api.Invalid("background", "background responses are not supported; stream the response instead")
	case !api.Missing(r.Conversation):
		return api.Invalid("conversation", "stored conversations are not supported; send previous_response_id or the whole input")
	case !api.Missing(r.Prompt):
		return api.Invalid("prompt", "stored prompts are not supported; send instructions")
	case r.TopLogprobs > 0 || slices.Contains(r.Include, "message.output_text.logprobs"):
		return api.Invalid("top_logprobs", "log-probabilities need /v1/chat/completions")
	case !api.Missing(r.Reasoning) && r.Reasoning.Kind() != jsonv.Object:
		return api.Invalid("reasoning", "reasoning must be an object")
	case !api.Missing(r.Text) && r.Text.Kind() != jsonv.Object:
		return api.Invalid("text", "text must be an object")
	case !api.Missing(r.Text.Get("format")) && r.Text.Get("format").Get("type").Str() == "":
		return api.Invalid("text.format", "text.format.type is missing")
	}
	return nil
}
