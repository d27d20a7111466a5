package api

import (
	"math"
	"strconv"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// NewRequest starts a Request with the fields that every dialect takes.
func NewRequest(f *Fields) *Request {
	s := idem.Settings{
		Choices: 1, Temperature: f.Float("temperature"), TopK: f.Int("top_k"), TopP: f.Float("top_p"), MinP: f.Float("min_p"),
		LogitBias: readBias(f), Stop: f.Texts("stop", "stop_sequences"), StopTokens: f.Tokens("stop_token_ids"),
		IncludeStop: f.Flag("include_stop_str_in_output"), IgnoreEOS: f.Flag("ignore_eos"),
		Digest: f.Flag("logits_digest"), NoCache: !Or(f.Bool("cache_prompt"), true), CacheSalt: f.Text("cache_salt"),
	}
	if seed := Or(f.Int("seed"), -1); seed != -1 { // -1 asks llama.cpp and vLLM for a random one
		s.Seed = new(int64(seed))
	}
	readPenalties(f, &s)
	return &Request{Settings: s, Stream: f.Flag("stream")}
}

func readPenalties(f *Fields, s *idem.Settings) {
	s.RepetitionPenalty = f.Float("repetition_penalty", "repeat_penalty")
	s.PresencePenalty, s.FrequencyPenalty = f.Float("presence_penalty"), f.Float("frequency_penalty")
	// Without repetition_penalty the model's own may apply.
	off := Or(s.RepetitionPenalty, 0) == 1 && Or(s.PresencePenalty, 0) == 0 && Or(s.FrequencyPenalty, 0) == 0
	switch window := Or(f.Int("repeat_last_n"), -1); {
	case window == 0:
		s.RepetitionPenalty, s.PresencePenalty, s.FrequencyPenalty = new(1.0), new(0.0), new(0.0)
	case window != -1 && !off:
		f.Refuse("repeat_last_n", "is not supported unless it is -1 or 0; penalties look at the whole context")
	}
}

// readBias takes OpenAI's object, and llama-server's list of pairs.
func readBias(f *Fields) map[int32]float32 {
	const name = "logit_bias"
	v, bias := f.Value(name), map[int32]float32{}
	set := func(token int32, isToken bool, value jsonv.Value) {
		amount, isNumber := value.Float()
		switch {
		case !isToken:
			f.Refuse(name, "must name tokens by their ids")
		case value.Kind() == jsonv.Bool && !value.Bool():
			bias[token] = float32(math.Inf(-1))
		case isNumber && math.Abs(amount) <= math.MaxFloat32:
			bias[token] += float32(amount)
		default:
			f.Refuse(name, "must give each token a number, or false to ban it")
		}
	}
	for _, m := range v.Members() {
		token, err := strconv.ParseInt(m.Key, 10, 32)
		set(int32(token), err == nil && strconv.FormatInt(token, 10) == m.Key, m.Value)
	}
	for _, pair := range v.Items() {
		if len(pair.Items()) != 2 {
			f.Refuse(name, "must be an object, or an array of pairs")
			break
		}
		token, ok := TokenID(pair.Items()[0])
		set(token, ok, pair.Items()[1])
	}
	if !v.IsZero() && v.Kind() != jsonv.Object && v.Kind() != jsonv.Array {
		f.Refuse(name, "must be an object, or an array of pairs")
	}
	return bias
}

// ReadLimit reads the limit on the answer's tokens, and leaves MaxTokens as it is if there is none. With
// zeroWarms, and always as n_predict, 0 asks only to fill the cache.
func (r *Request) ReadLimit(f *Fields, zeroWarms bool) {
	names := []string{"max_tokens", "max_output_tokens", "n_predict"}
	if f.Has("max_completion_tokens") { // OpenAI lets it win over the older name
		f.Ignore(names[0])
		names[0] = "max_completion_tokens"
	}
	name, _ := f.Find(names...)
	switch limit := f.Int(names...); {
	case limit == nil:
	case *limit == -1:
		r.Settings.MaxTokens = 0
	case *limit == 0 && (zeroWarms || f.Has("n_predict")):
		r.Settings.MaxTokens, r.Settings.WarmOnly = 0, true
	case *limit < 1:
		f.Refuse(name, "is %d, but must be at least 1", *limit)
	default:
		r.Settings.MaxTokens = *limit
	}
}
