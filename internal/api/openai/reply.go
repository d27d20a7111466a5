package openai

import (
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// envelope is a whole reply or a chunk of a stream.
type envelope struct {
	ID             string       `json:"id"`
	Object         string       `json:"object"`
	Created        int64        `json:"created"`
	Model          string       `json:"model"`
	Fingerprint    string       `json:"system_fingerprint"`
	Choices        []choice     `json:"choices"`
	PromptTokenIDs []int32      `json:"prompt_token_ids,omitempty"`
	Seed           *int64       `json:"seed,omitempty"`
	Usage          *usage       `json:"usage,omitempty"`
	Timings        *api.Timings `json:"timings,omitempty"`
}

// choice has one of Text, Message and Delta.
type choice struct {
	Index          int      `json:"index"`
	Text           *string  `json:"text,omitempty"`
	Message        *message `json:"message,omitempty"`
	Delta          *delta   `json:"delta,omitempty"`
	Logprobs       any      `json:"logprobs"`
	FinishReason   *string  `json:"finish_reason"`
	TokenIDs       []int32  `json:"token_ids,omitempty"`
	PromptTokenIDs []int32  `json:"prompt_token_ids,omitempty"` // where a request has several prompts
	LogitsDigest   string   `json:"logits_digest,omitempty"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// encoder is the part of api.Encoder that both routes share.
type encoder struct {
	*api.Exchange
	fields   *commonFields
	settings *idem.Settings
	header   envelope // what every chunk repeats
	blank    choice   // a chunk's choice that adds nothing
}

func newEncoder(x *api.Exchange, fields *commonFields, settings *idem.Settings, idPrefix, object string, blank choice) encoder {
	info := x.Model.Info()
	return encoder{Exchange: x, fields: fields, settings: settings, blank: blank, header: envelope{
		ID: api.NewID(idPrefix), Object: object, Created: x.Created.Unix(), Model: info.Name, Fingerprint: info.Fingerprint,
	}}
}

func (e *encoder) chunk(choices ...choice) *envelope {
	chunk := e.header
	chunk.Choices = append([]choice{}, choices...) // never null
	return &chunk
}

// summed adds what a whole reply and a stream's last chunk report.
func (e *encoder) summed(chunk *envelope, u idem.Usage) *envelope {
	chunk.Seed, chunk.Timings = &e.Seed, api.NewTimings(u)
	chunk.Usage = &usage{PromptTokens: u.PromptTokens, CompletionTokens: u.GeneratedTokens, TotalTokens: u.PromptTokens + u.GeneratedTokens}
	chunk.Usage.PromptDetails.CachedTokens = u.CachedTokens
	if e.fields.ReturnTokenIDs && len(e.Prompts) == 1 {
		chunk.PromptTokenIDs = e.Prompts[0]
	}
	return chunk
}

func (e *encoder) finished(c choice, index int, whole *idem.Choice) choice {
	c.Index, c.FinishReason, c.LogitsDigest = index, new(string(whole.Finish)), whole.Digest
	if e.fields.ReturnTokenIDs && len(e.Prompts) > 1 {
		c.PromptTokenIDs = e.Prompts[index/e.settings.Choices]
	}
	return c
}

// KeepAlive implements api.Encoder.
func (e *encoder) KeepAlive(w *api.EventWriter) { w.Send("", e.chunk(e.blank)) }

// End implements api.Encoder.
func (e *encoder) End(w *api.EventWriter, reply *idem.Reply) {
	var chunks []*envelope
	for i := range reply.Choices {
		chunks = append(chunks, e.chunk(e.finished(e.blank, i, &reply.Choices[i])))
	}
	// Only a client that asked for it can be trusted with a chunk that has no choices.
	if e.fields.StreamOptions.IncludeUsage {
		chunks = append(chunks, e.chunk())
	}
	e.summed(chunks[len(chunks)-1], reply.Usage)
	for _, chunk := range chunks {
		w.Send("", chunk)
	}
	w.SendText("[DONE]")
}

// Fail implements api.Encoder.
func (e *encoder) Fail(w *api.EventWriter, failure *api.Error) {
	w.Send("", Errors{}.ErrorBody(failure))
	w.SendText("[DONE]")
}

// reportedTokens returns an event's token if the client wants to hear of it.
func (e *encoder) reportedTokens(event idem.Event) []idem.Token {
	if event.Token == nil || !e.settings.Logprobs && !e.fields.ReturnTokenIDs {
		return nil
	}
	return []idem.Token{*event.Token}
}

func (e *encoder) tokenIDs(tokens []idem.Token) []int32 {
	if !e.fields.ReturnTokenIDs {
		return nil
	}
	ids := make([]int32, len(tokens))
	for i, token := range tokens {
		ids[i] = token.ID
	}
	return ids
}

// spell names a token in log-probabilities. One that is not whole characters gets OpenAI's escaped form.
func (e *encoder) spell(token idem.Token) string {
	if e.fields.ReturnTokensAsTokenIDs {
		return "token_id:" + strconv.Itoa(int(token.ID))
	}
	if utf8.ValidString(token.Text) {
		return token.Text
	}
	escaped := []byte("bytes:")
	for _, b := range []byte(token.Text) {
		escaped = fmt.Appendf(escaped, `\x%02x`, b)
	}
	return string(escaped)
}
