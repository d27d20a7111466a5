package idem

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
	"github.com/idem-llm/idem/internal/text/tokenizer"
)

// choiceReader turns the tokens of one engine request into events, and folds them into a Choice.
type choiceReader struct {
	index      int
	tokens     *engine.Stream
	tokenizer  *tokenizer.Tokenizer
	stopTokens []int32
	filter     *textFilter
	parser     parser

	choice Choice
	result engine.Result
}

func (r *choiceReader) read(send func(Event)) (err error) {
	// This goroutine is nobody's to recover, and a fault in reading one answer must not end the others.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("reading the model's output: %v", cause)
		}
	}()
	var events []chat.Event
	emit := func(token *Token, parsed []chat.Event) {
		events = append(events, parsed...)
		step := convertAll(parsed, publicDelta)
		r.choice.Deltas = append(r.choice.Deltas, step...)
		if len(step) > 0 && step[0].Kind == ReasoningDelta {
			r.choice.ReasoningTokens = len(r.choice.Tokens)
		}
		send(Event{Choice: r.index, Token: token, Deltas: step})
	}
	for drawn, ok := r.tokens.Next(); ok; drawn, ok = r.tokens.Next() {
		token := r.spell(drawn.ID, drawn.Logprob)
		for _, top := range drawn.Top {
			token.Top = append(token.Top, r.spell(top.Token, top.Logprob))
		}
		r.choice.Tokens = append(r.choice.Tokens, token)
		if slices.Contains(r.stopTokens, drawn.ID) {
			emit(&token, nil)
		} else {
			emit(&token, r.parser.Write(r.filter.next(drawn.ID)))
		}
	}
	r.result, err = r.tokens.Result()
	if err == nil {
		last := r.parser.Write(r.filter.flush())
		closing, finish := r.parser.Close(r.result.Finish == engine.FinishLength || r.result.Finish == engine.FinishContext)
		if last = append(last, closing...); len(last) > 0 {
			emit(nil, last)
		}
		r.choice.Finish, r.choice.Stop, r.choice.Digest = Finish(finish), r.filter.stop, r.result.Digest
	}
	whole := chat.Fold(events)
	r.choice.Text, r.choice.Reasoning, r.choice.ToolCalls = whole.Text, whole.Reasoning, convertAll(whole.Calls, publicCall)
	return publicError(err)
}

func (r *choiceReader) spell(id int32, logprob float32) Token {
	return Token{ID: id, Text: string(r.tokenizer.Bytes(id)), Logprob: logprob}
}
