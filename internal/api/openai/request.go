package openai

import (
	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// replyOptions are the fields of both routes that shape the reply, and not the answer.
type replyOptions struct {
	includeUsage bool
	tokenIDs     bool
	tokensAsIDs  bool
}

// newRequest reads the fields of both routes.
func newRequest(f *api.Fields, defaultLimit int, zeroWarms bool) (*api.Request, replyOptions) {
	request := api.NewRequest(f)
	request.Settings.MaxTokens = defaultLimit
	request.ReadLimit(f, zeroWarms)
	request.Settings.Choices = api.Or(f.IntIn(1, idem.MaxChoices, "n", "n_cmpl"), 1)
	if api.Or(f.Int("best_of"), 0) > request.Settings.Choices {
		f.Refuse("best_of", "is not supported; ask for n choices and compare their logprobs")
	}
	streaming := f.Object("stream_options")
	streaming.Ignore("include_obfuscation")
	return request, replyOptions{
		includeUsage: streaming.Flag("include_usage"),
		tokenIDs:     f.Flag("return_token_ids"), tokensAsIDs: f.Flag("return_tokens_as_token_ids"),
	}
}
