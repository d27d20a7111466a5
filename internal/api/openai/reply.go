package openai

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// envelope is a whole reply or a chunk of a stream, without its choices.
type envelope struct {
	ID             string       `json:"id"`
	Object         string       `json:"object"`
	Created        int64        `json:"created"`
	Model          string       `json:"model"`
	Fingerprint    string       `json:"system_fingerprint"`
	PromptTokenIDs []int32      `json:"prompt_token_ids,omitempty"`
	Seed           *int64       `json:"seed,omitempty"`
	Usage          *usage       `json:"usage,omitempty"`
	Timings        *api.Timings `json:"timings,omitempty"`
}

// choice has one of Text, Message and Delta. withTokens adds what it says of its tokens.
type choice struct {
	Index          int      `json:"index"`
	Text           *string  `json:"text,omitempty"`
	Message        *message `json:"message,omitempty"`
	Delta          *delta   `json:"delta,omitempty"`
	FinishReason   *string  `json:"finish_reason"`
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
	options  replyOptions
	settings *idem.Settings
	header   envelope // what every chunk repeats
	blank    choice   // a chunk's choice that adds nothing
	record   *tokenRecord
	// logprobs words the log-probabilities of a choice's next tokens.
	logprobs func(choice int, tokens iter.Seq[idem.Token]) any
	// promptLeft counts, for each choice, the reported tokens to come that are the prompt's. It is nil if none is.
	promptLeft []int
	// calledReason is the finish_reason of an answer with calls.
	calledReason string
}

func newEncoder(x *api.Exchange, options replyOptions, settings *idem.Settings, idPrefix, object string, blank choice) encoder {
	info := x.Model.Info()
	return encoder{
		Exchange: x, options: options, settings: settings, blank: blank, calledReason: string(idem.FinishToolCalls),
		record: newTokenRecord(len(x.Prompts) * settings.Choices),
		header: envelope{ID: api.NewID(idPrefix), Object: object, Created: x.Created.Unix(), Model: info.Name, Fingerprint: info.Fingerprint},
	}
}

// send writes a chunk with one choice. tokens may be nil.
func (e *encoder) send(w *api.EventWriter, header envelope, c choice, tokens iter.Seq[idem.Token]) {
	w.Send("", api.Extended{Base: header, Key: "choices", Value: api.List(slices.Values([]any{e.withTokens(c, tokens)}))})
}

// whole words a reply that is not streamed, whose choices start as content returns them.
func (e *encoder) whole(object string, reply *idem.Reply, content func(index int) choice) any {
	header := e.summed(reply.Usage)
	header.Object = object
	return api.Extended{Base: header, Key: "choices", Value: api.List(func(yield func(any) bool) {
		for i := range reply.Choices {
			if !yield(e.withTokens(e.finished(content(i), i, &reply.Choices[i]), e.record.all(i))) {
				return
			}
		}
	})}
}

// summed returns the envelope of a whole reply, and of a stream's last chunk.
func (e *encoder) summed(u idem.Usage) envelope {
	header := e.header
	header.Seed, header.Timings = &e.Seed, api.NewTimings(u)
	header.Usage = &usage{PromptTokens: u.PromptTokens, CompletionTokens: u.GeneratedTokens, TotalTokens: u.PromptTokens + u.GeneratedTokens}
	header.Usage.PromptDetails.CachedTokens = u.CachedTokens
	if e.options.tokenIDs && len(e.Prompts) == 1 {
		header.PromptTokenIDs = e.Prompts[0]
	}
	return header
}

func (e *encoder) finished(c choice, index int, whole *idem.Choice) choice {
	c.Index, c.FinishReason, c.LogitsDigest = index, new(string(whole.Finish)), whole.Digest
	if whole.Finish == idem.FinishToolCalls {
		c.FinishReason = &e.calledReason
	}
	if e.options.tokenIDs && len(e.Prompts) > 1 {
		c.PromptTokenIDs = e.Prompts[index/e.settings.Choices]
	}
	return c
}

// Collect implements api.Encoder.
func (e *encoder) Collect(event idem.Event) int {
	if e.reportedTokens(event) == nil {
		return 0
	}
	return e.record.add(event.Choice, event.Token)
}

// KeepAlive implements api.Encoder.
func (e *encoder) KeepAlive(w *api.EventWriter) { e.send(w, e.header, e.blank, nil) }

// End implements api.Encoder.
func (e *encoder) End(w *api.EventWriter, reply *idem.Reply) {
	for i := range reply.Choices {
		header := e.header
		if i == len(reply.Choices)-1 && !e.options.includeUsage {
			header = e.summed(reply.Usage)
		}
		e.send(w, header, e.finished(e.blank, i, &reply.Choices[i]), nil)
	}
	// Only a client that asked for it can be trusted with a chunk that has no choices.
	if e.options.includeUsage {
		w.Send("", api.Extended{Base: e.summed(reply.Usage), Key: "choices", Value: []choice{}})
	}
	w.SendText("[DONE]")
}

// Fail implements api.Encoder.
func (e *encoder) Fail(w *api.EventWriter, failure *api.Error) {
	w.Send("", Errors{}.ErrorBody(failure))
	w.SendText("[DONE]")
}

// reportedTokens returns an event's token if the client wants to hear of it, or else nil.
func (e *encoder) reportedTokens(event idem.Event) iter.Seq[idem.Token] {
	if event.Token == nil || !e.settings.Logprobs && !e.options.tokenIDs {
		return nil
	}
	return func(yield func(idem.Token) bool) { yield(*event.Token) }
}

func (e *encoder) withTokens(c choice, tokens iter.Seq[idem.Token]) any {
	all := api.Extended{Base: c, Key: "logprobs"}
	if tokens != nil && e.settings.Logprobs {
		all.Value = e.logprobs(c.Index, tokens)
	}
	if tokens != nil && e.options.tokenIDs {
		return api.Extended{Base: all, Key: "token_ids", Value: e.generatedIDs(c.Index, tokens)}
	}
	return all
}

func (e *encoder) generatedIDs(choice int, tokens iter.Seq[idem.Token]) api.List {
	return func(yield func(any) bool) {
		for t := range tokens {
			if e.promptLeft != nil && e.promptLeft[choice] > 0 {
				e.promptLeft[choice]--
			} else if !yield(t.ID) {
				return
			}
		}
	}
}

// spell names a token in log-probabilities. One that is not whole characters gets OpenAI's escaped form.
func (e *encoder) spell(token idem.Token) string {
	if e.options.tokensAsIDs {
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
