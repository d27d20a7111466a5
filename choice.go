package idem

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
	"github.com/idem-llm/idem/internal/text/sample"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// choiceReader turns the tokens of one engine request into events, and folds them into a Choice.
type choiceReader struct {
	index      int
	settings   *Settings
	tokens     *engine.Stream
	tokenizer  *tokenizer.Tokenizer
	stopTokens []int32
	filter     *textFilter
	parser     parser
	charges    *charges
	prompt     []int32
	scores     *engine.Scores // nil unless the prompt's tokens are still to be reported

	drawn                      int
	text, reasoning, arguments strings.Builder
	choice                     Choice
	result                     engine.Result
}

func (r *choiceReader) read(ctx context.Context, fail func(error), send func(Event)) {
	// This goroutine is nobody's to recover, and a fault in reading one answer must not end the others.
	defer func() {
		if cause := recover(); cause != nil {
			fail(fmt.Errorf("reading the model's output: %v", cause))
		}
	}()
	deliver := func(event Event) {
		if err := r.charges.add(ctx, r.fold(&event)); err != nil {
			fail(err)
		}
		send(event)
	}
	emit := func(token *Token, parsed []chat.Event) {
		deliver(Event{Choice: r.index, Token: token, Deltas: convertAll(parsed, publicDelta)})
	}
	for drawn, ok := r.tokens.Next(); ok; drawn, ok = r.tokens.Next() {
		r.reportPrompt(deliver)
		r.drawn++
		token := r.spell(drawn.ID, drawn.Logprob, drawn.Top)
		var parsed []chat.Event
		if !slices.Contains(r.stopTokens, drawn.ID) || r.settings.IncludeStop && !r.tokenizer.IsControl(drawn.ID) {
			parsed = r.parser.Write(r.filter.next(drawn.ID))
		}
		emit(&token, parsed)
	}
	var err error
	r.result, err = r.tokens.Result()
	if err != nil {
		fail(publicError(err))
		return
	}
	r.reportPrompt(deliver)
	cut := r.result.Finish == engine.FinishLength || r.result.Finish == engine.FinishContext
	last := r.parser.Write(r.filter.flush(cut))
	cut = cut && r.filter.found == ""
	closing, finish := r.parser.Close(cut)
	if len(last)+len(closing) > 0 {
		emit(nil, append(last, closing...))
	}
	r.choice.Finish, r.choice.ContextFull = Finish(finish), cut && r.result.Finish == engine.FinishContext
	r.choice.Stop, r.choice.Digest = r.filter.found, r.result.Digest
}

// reportPrompt delivers the prompt's tokens, once, if they were asked for.
func (r *choiceReader) reportPrompt(deliver func(Event)) {
	if r.scores == nil {
		return
	}
	for i, id := range r.prompt {
		logprob, top := float32(math.NaN()), []sample.Logprob(nil)
		if i > 0 {
			logprob, top = r.scores.At(i)
		}
		deliver(Event{Choice: r.index, Token: new(r.spell(id, logprob, top)), Prompt: true})
	}
	r.scores = nil
}

// fold adds an event to the choice, so that a whole answer cannot differ from a streamed one. It returns
// the bytes that this takes.
func (r *choiceReader) fold(e *Event) (bytes int64) {
	c := &r.choice
	for _, d := range e.Deltas {
		bytes += 2 * int64(len(d.Text))
		switch d.Kind {
		case ReasoningDelta:
			r.reasoning.WriteString(d.Text)
			c.Reasoning, c.ReasoningTokens = r.reasoning.String(), r.drawn
		case TextDelta:
			r.text.WriteString(d.Text)
			c.Text = r.text.String()
		case CallStart:
			c.ToolCalls, bytes = append(c.ToolCalls, d.Call), bytes+deltaBytes
			r.arguments.Reset()
		case CallDelta:
			r.arguments.WriteString(d.Text)
			c.ToolCalls[d.Index].Arguments = r.arguments.String()
		case CallEnd:
		}
	}
	if r.settings.EventsOnly {
		return bytes
	}
	c.Deltas, bytes = append(c.Deltas, e.Deltas...), bytes+int64(len(e.Deltas))*deltaBytes
	if e.Token != nil {
		list := &c.Tokens
		if e.Prompt {
			list = &c.Prompt
		}
		*list, bytes = append(*list, *e.Token), bytes+int64(2+len(e.Token.Top))*tokenBytes
	}
	return bytes
}

func (r *choiceReader) spell(id int32, logprob float32, top []sample.Logprob) Token {
	alternatives := convertAll(top, func(t sample.Logprob) Token { return r.spell(t.Token, t.Logprob, nil) })
	return Token{ID: id, Text: string(r.tokenizer.Bytes(id)), Logprob: logprob, Top: alternatives}
}

// textFilter turns an answer's tokens into text, up to a stop string.
type textFilter struct {
	stopFinder
	tokenizer *tokenizer.Tokenizer
	decoder   *tokenizer.Decoder
	hidden    func(token int32) bool // tokens that add no text
}

// next returns the text that a token releases.
func (f *textFilter) next(token int32) string {
	if f.hidden(token) {
		return f.write(string(f.tokenizer.Bytes(token)), true)
	}
	return f.write(f.decoder.Next(token), false)
}

// flush returns what is still held at the end of the answer.
func (f *textFilter) flush(cutByLimit bool) string {
	if f.found != "" {
		return ""
	}
	return f.write(f.decoder.Flush(), false) + f.stopFinder.flush(cutByLimit)
}

// parser sorts an answer's text into reasoning, text and calls.
type parser interface {
	Write(text string) []chat.Event
	Close(cutByLimit bool) ([]chat.Event, chat.Finish)
}

// plainText is the parser of a raw completion.
type plainText struct{}

func (plainText) Write(text string) []chat.Event {
	if text == "" {
		return nil
	}
	return []chat.Event{{Kind: chat.TextDelta, Text: text}}
}

func (plainText) Close(cutByLimit bool) ([]chat.Event, chat.Finish) {
	if cutByLimit {
		return nil, chat.FinishLength
	}
	return nil, chat.FinishStop
}
