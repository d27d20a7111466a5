package chat

import (
	"crypto/rand"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// unknown stands for what only the next request can tell: its new text, and the ids of the calls. Mistral's
// templates take only ids of nine characters.
var unknown = rand.Text()[:9]

// headerTokens bounds what a template puts between the end of a reply and the text of the next message.
const headerTokens = 32

// Following returns the likeliest request after a reply to req: one with the results of its calls or, if
// it made none, with a new message from the user. It returns nil if the reply is no turn of its own.
func Following(req *Request, reply Reply) *Request {
	if req.NoGenerationPrompt || req.Continue && req.Messages[len(req.Messages)-1].Role == Assistant {
		return nil
	}
	answer := Message{Role: Assistant, Content: Text(reply.Text), ToolCalls: slices.Clone(reply.Calls)}
	if returnsReasoning(req.Messages) {
		answer.Reasoning = reply.Reasoning
	}
	var after []Message
	for i := range answer.ToolCalls {
		answer.ToolCalls[i].ID = unknown
		after = append(after, Message{Role: ToolResult, Content: Text(unknown), ToolCallID: unknown})
	}
	if after == nil {
		after = []Message{{Role: User, Content: Text(unknown)}}
	}
	next := *req
	next.Messages = slices.Concat(req.Messages, []Message{answer}, after)
	return &next
}

// returnsReasoning guesses whether a client sends reasoning back: it does, unless its history shows otherwise.
func returnsReasoning(history []Message) bool {
	return slices.ContainsFunc(history, func(m Message) bool { return m.Reasoning != "" }) ||
		!slices.ContainsFunc(history, func(m Message) bool { return m.Role == Assistant })
}

// Forecast returns the tokens with which a request from Following starts, whatever its new messages say. They
// end with the token that ends the reply or, where there is none, with one that may merge with the new text.
func (c *Codec) Forecast(next *Request, stops []int32) []int32 {
	prompt, err := c.template.render(next, c.literals())
	if err != nil {
		return nil
	}
	known, _, _ := strings.Cut(prompt.Text, unknown)
	options := tokenizer.Options{Special: true, Breaks: slices.DeleteFunc(prompt.breaks, func(at int) bool { return at >= len(known) })}
	for _, r := range prompt.Plain {
		if r.Start < len(known) {
			options.Plain = append(options.Plain, tokenizer.Range{Start: r.Start, End: min(r.End, len(known))})
		}
	}
	tokens := c.tokenizer.Encode(known, options)
	for end := len(tokens); end > max(len(tokens)-headerTokens, 0); end-- {
		if slices.Contains(stops, tokens[end-1]) {
			return tokens[:end]
		}
	}
	return tokens
}
