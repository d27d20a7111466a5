package openai

import (
	"slices"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Chat is the dialect of /v1/chat/completions.
type Chat struct{ Errors }

type chatRequest struct {
	commonFields
	Messages          []historyMessage `json:"messages"`
	Tools             []jsonv.Value    `json:"tools"`
	ToolChoice        jsonv.Value      `json:"tool_choice"`
	ParallelToolCalls *bool            `json:"parallel_tool_calls"`
	ResponseFormat    responseFormat   `json:"response_format"`
	ReasoningEffort   string           `json:"reasoning_effort"`
	Logprobs          bool             `json:"logprobs"`
	TopLogprobs       int              `json:"top_logprobs"`
	Modalities        []string         `json:"modalities"`
	Functions         []jsonv.Value    `json:"functions"`

	// vLLM's additions.
	ThinkingTokenBudget  *int        `json:"thinking_token_budget"`
	ChatTemplateKwargs   jsonv.Value `json:"chat_template_kwargs"`
	ContinueFinalMessage bool        `json:"continue_final_message"`
	AddGenerationPrompt  *bool       `json:"add_generation_prompt"`
}

// Decode implements api.Dialect.
func (Chat) Decode(body []byte) (*api.Request, error) {
	var wire chatRequest
	if err := api.Unmarshal(body, &wire); err != nil {
		return nil, err
	}
	request, err := wire.decode()
	if err != nil {
		return nil, err
	}
	if err := wire.check(); err != nil {
		return nil, err
	}
	request.Settings.Logprobs, request.Settings.TopLogprobs = wire.Logprobs || wire.TopLogprobs > 0, wire.TopLogprobs

	conversation := &idem.Conversation{
		SingleCall:         wire.ParallelToolCalls != nil && !*wire.ParallelToolCalls,
		Thinking:           api.Thinking(wire.ReasoningEffort, wire.ThinkingTokenBudget),
		Continue:           wire.ContinueFinalMessage,
		NoGenerationPrompt: wire.AddGenerationPrompt != nil && !*wire.AddGenerationPrompt && !wire.ContinueFinalMessage,
		TemplateArgs:       api.Public(wire.ChatTemplateKwargs),
	}
	if conversation.Messages, err = decodeMessages(wire.Messages); err != nil {
		return nil, err
	}
	if conversation.Tools, request.Notes, err = decodeTools(wire.Tools); err != nil {
		return nil, err
	}
	if conversation.ToolChoice, err = decodeToolChoice(wire.ToolChoice); err != nil {
		return nil, err
	}
	if conversation.Response, err = wire.ResponseFormat.decode(); err != nil {
		return nil, err
	}
	request.Conversation = conversation
	fields := wire.commonFields // a copy, so that the history is not kept twice while the reply runs
	request.NewEncoder = func(x *api.Exchange) api.Encoder { return newChatEncoder(x, &fields, &request.Settings) }
	return request, nil
}

func (r *chatRequest) check() error {
	switch {
	case len(r.Functions) > 0:
		return api.Invalid("functions", "functions is obsolete; send tools")
	case slices.ContainsFunc(r.Modalities, func(m string) bool { return m != "text" }):
		return api.Invalid("modalities", "this model writes text only")
	}
	return checkTopLogprobs("top_logprobs", r.TopLogprobs)
}

type responseFormat struct {
	Type       string `json:"type"`
	JSONSchema struct {
		Schema jsonv.Value `json:"schema"`
		Strict bool        `json:"strict"`
	} `json:"json_schema"`
	Schema jsonv.Value `json:"schema"` // where llama.cpp takes it
}

func (f *responseFormat) decode() (idem.ResponseFormat, error) {
	schema := f.JSONSchema.Schema
	if api.Missing(schema) {
		schema = f.Schema
	}
	return api.ResponseFormat("response_format", f.Type, schema, f.JSONSchema.Strict)
}
