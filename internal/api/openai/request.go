package openai

import (
	"strconv"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// commonFields are those of both routes.
type commonFields struct {
	api.SharedFields
	MaxTokens           *int               `json:"max_tokens"`
	MaxCompletionTokens *int               `json:"max_completion_tokens"`
	N                   *int               `json:"n"`
	Stop                jsonv.Value        `json:"stop"`
	LogitBias           map[string]float32 `json:"logit_bias"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	ReturnTokenIDs         bool `json:"return_token_ids"`
	ReturnTokensAsTokenIDs bool `json:"return_tokens_as_token_ids"`
}

func (f *commonFields) decode() (request *api.Request, err error) {
	request = f.NewRequest()
	settings := &request.Settings
	param, limit := "max_tokens", f.MaxTokens
	if f.MaxCompletionTokens != nil {
		param, limit = "max_completion_tokens", f.MaxCompletionTokens
	}
	if settings.MaxTokens, err = api.OutputLimit(param, limit); err != nil {
		return nil, err
	}
	settings.Choices = 1
	if f.N != nil {
		if *f.N < 1 || *f.N > idem.MaxChoices {
			return nil, api.Invalid("n", "n is %d, but must be from 1 to %d", *f.N, idem.MaxChoices)
		}
		settings.Choices = *f.N
	}
	if settings.Stop, err = decodeStop(f.Stop); err != nil {
		return nil, err
	}
	if settings.LogitBias, err = decodeBias(f.LogitBias); err != nil {
		return nil, err
	}
	return request, nil
}

func decodeStop(v jsonv.Value) ([]string, error) {
	if api.Missing(v) {
		return nil, nil
	}
	items := []jsonv.Value{v}
	if v.Kind() == jsonv.Array {
		items = v.Items()
	}
	stops := make([]string, len(items))
	for i, item := range items {
		if item.Kind() != jsonv.String {
			return nil, api.Invalid("stop", "stop must be a string or an array of strings")
		}
		stops[i] = item.Str()
	}
	return stops, nil
}

func decodeBias(wire map[string]float32) (map[int32]float32, error) {
	bias := make(map[int32]float32, len(wire))
	for key, value := range wire {
		token, err := strconv.ParseInt(key, 10, 32)
		// With one spelling for each id, the order of the map cannot decide between two values.
		if err != nil || strconv.FormatInt(token, 10) != key {
			return nil, api.Invalid("logit_bias", "the keys of logit_bias must be token ids, but one is %.40q", key)
		}
		bias[int32(token)] = value
	}
	return bias, nil
}

func checkTopLogprobs(param string, n int) error {
	if n < 0 || n > idem.MaxTopLogprobs {
		return api.Invalid(param, "%s is %d, but must be from 0 to %d", param, n, idem.MaxTopLogprobs)
	}
	return nil
}
