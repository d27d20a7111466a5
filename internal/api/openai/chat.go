package openai

import (
	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// Chat is the dialect of /v1/chat/completions.
type Chat struct{ Errors }

var unsupportedInChat = []api.Unsupported{
	{Name: "modalities", Neutral: `["text"], []`, Advice: "this model writes text only"},
	{Name: "audio", Advice: "this model writes text only"},
	{Name: "moderation"},
}

// Decode implements api.Dialect.
func (Chat) Decode(f *api.Fields) *api.Request {
	request, shared := newRequest(f, 0, false)
	settings := &request.Settings
	settings.TopLogprobs = api.Or(f.IntIn(0, idem.MaxTopLogprobs, "top_logprobs"), 0)
	settings.Logprobs = f.Flag("logprobs") || settings.TopLogprobs > 0

	request.Converse(f, api.Formats{}).Messages = decodeMessages(f)
	options := chatOptions{replyOptions: shared, noReasoning: !api.Or(f.Bool("include_reasoning"), true)}
	options.functions = len(f.List("functions")) > 0
	if options.functions {
		decodeFunctions(f, request.Conversation)
	} else {
		decodeTools(f, request)
	}
	f.RefuseUnlessNeutral(unsupportedInChat...)
	f.RefuseForeign()
	request.NewEncoder = func(x *api.Exchange) api.Encoder { return newChatEncoder(x, options, settings) }
	return request
}
