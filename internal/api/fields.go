package api

import "github.com/idem-llm/idem"

// SharedFields are the request fields that are spelled alike in every dialect, or are our own
// additions to all of them. A dialect embeds them in its request.
type SharedFields struct {
	Stream            bool     `json:"stream"`
	Seed              *int64   `json:"seed"`
	Temperature       *float64 `json:"temperature"`
	TopK              *int     `json:"top_k"`
	TopP              *float64 `json:"top_p"`
	MinP              *float64 `json:"min_p"`
	RepetitionPenalty *float64 `json:"repetition_penalty"`
	PresencePenalty   *float64 `json:"presence_penalty"`
	FrequencyPenalty  *float64 `json:"frequency_penalty"`
	IgnoreEOS         bool     `json:"ignore_eos"`
	LogitsDigest      bool     `json:"logits_digest"`
	CachePrompt       *bool    `json:"cache_prompt"`
	CacheSalt         string   `json:"cache_salt"`
}

// NewRequest starts a Request with these fields.
func (f *SharedFields) NewRequest() *Request {
	settings := idem.Settings{
		Temperature: f.Temperature, TopK: f.TopK, TopP: f.TopP, MinP: f.MinP,
		RepetitionPenalty: f.RepetitionPenalty, PresencePenalty: f.PresencePenalty, FrequencyPenalty: f.FrequencyPenalty,
		IgnoreEOS: f.IgnoreEOS, Digest: f.LogitsDigest,
		NoCache: f.CachePrompt != nil && !*f.CachePrompt, CacheSalt: f.CacheSalt,
	}
	if f.Seed != nil && *f.Seed != -1 { // -1 asks llama.cpp and vLLM for a random one
		settings.Seed = f.Seed
	}
	return &Request{Settings: settings, Stream: f.Stream}
}

// OutputLimit checks a field such as max_tokens and returns it as Settings.MaxTokens. -1 is no limit.
func OutputLimit(param string, limit *int) (int, error) {
	switch {
	case limit == nil || *limit == -1:
		return 0, nil
	case *limit < 1:
		return 0, Invalid(param, "%s is %d, but must be at least 1", param, *limit)
	default:
		return *limit, nil
	}
}
