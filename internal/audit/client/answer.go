package client

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// Answer is a reply's first choice, and what it cost.
type Answer struct {
	Text, Reasoning string
	Calls           string  // the names and arguments of tool calls, joined; their ids may be random
	Tokens          []Token // empty unless the server gave log-probabilities
	Digest          string  // of the logits, if the server offers one

	PromptTokens, GeneratedTokens int
	CachedTokens                  int  // of the prompt
	ReportsCache                  bool // whether the server told CachedTokens
	Drafted, Accepted             int  // draft tokens, if the server tells
	// FirstToken runs from the request to the first output, or to the end if nothing showed before.
	FirstToken time.Duration
}

// Token is a generated token, with the likeliest ones at its place.
type Token struct {
	Text    string  `json:"token"`
	Logprob float64 `json:"logprob"`
	Top     []Token `json:"top_logprobs"`
}

// chunk is a whole reply or one event of a stream, from either route.
type chunk struct {
	Error   json.RawMessage `json:"error"`
	Choices []struct {
		Text           string `json:"text"`
		Message, Delta struct {
			Content          string     `json:"content"`
			ReasoningContent string     `json:"reasoning_content"`
			Reasoning        string     `json:"reasoning"`
			ToolCalls        []ToolCall `json:"tool_calls"`
		}
		Logprobs     logprobs `json:"logprobs"`
		FinishReason string   `json:"finish_reason"`
		Digest       string   `json:"logits_digest"`
	} `json:"choices"`
	Usage   *usage   `json:"usage"`
	Timings *timings `json:"timings"`
}

type usage struct {
	Prompt    int `json:"prompt_tokens"`
	Generated int `json:"completion_tokens"`
	Details   struct {
		Cached *int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

type timings struct {
	Computed  *int `json:"prompt_n"`
	Cached    *int `json:"cache_n"`
	Generated int  `json:"predicted_n"`
	Drafted   int  `json:"draft_n"`
	Accepted  int  `json:"draft_n_accepted"`
}

// logprobs has Content in the shape of Chat Completions, and the rest in that of Completions.
type logprobs struct {
	Content []Token              `json:"content"`
	Tokens  []string             `json:"tokens"`
	Values  []float64            `json:"token_logprobs"`
	Top     []map[string]float64 `json:"top_logprobs"`
}

func (l *logprobs) tokens() []Token {
	tokens := l.Content
	for i := range min(len(l.Tokens), len(l.Values)) {
		token := Token{Text: l.Tokens[i], Logprob: l.Values[i]}
		if i < len(l.Top) {
			for _, text := range slices.Sorted(maps.Keys(l.Top[i])) {
				token.Top = append(token.Top, Token{Text: text, Logprob: l.Top[i][text]})
			}
		}
		tokens = append(tokens, token)
	}
	return tokens
}

// folder joins chunks into an answer.
type folder struct {
	began    time.Time
	answer   Answer
	usage    usage
	timings  timings
	answered bool // a choice was seen
	finished bool
}

// readAnswer reads a JSON body or a stream of events.
func readAnswer(body io.Reader, stream bool, began time.Time) (*Answer, error) {
	f, read := &folder{began: began}, (*folder).readWhole
	if stream {
		read = (*folder).readEvents
	}
	if err := read(f, io.LimitReader(body, maxReplyBytes)); err != nil {
		return nil, err
	}
	if !f.answered {
		return nil, errors.New("the reply has no choices")
	}
	f.answer.FirstToken = cmp.Or(f.answer.FirstToken, time.Since(began))
	f.count()
	return &f.answer, nil
}

func (f *folder) readWhole(body io.Reader) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return f.add(data)
}

func (f *folder) readEvents(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReplyBytes)
	for lines.Scan() {
		field, data, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		data = bytes.TrimSpace(data)
		switch {
		case string(field) == "error":
			return fmt.Errorf("the answer failed: %s", errorMessage(data))
		case string(field) != "data" || len(data) == 0:
		case string(data) == "[DONE]":
			f.finished = true
		default:
			if err := f.add(data); err != nil {
				return err
			}
		}
	}
	if lines.Err() == nil && !f.finished {
		return errors.New("the stream ended before the answer did")
	}
	return lines.Err()
}

func (f *folder) add(data []byte) error {
	var c chunk
	if err := json.Unmarshal(data, &c); err != nil {
		return fmt.Errorf("the reply is not that of an OpenAI-compatible server: %w", err)
	}
	if len(c.Error) > 0 && string(c.Error) != "null" {
		return fmt.Errorf("the answer failed: %s", errorMessage(data))
	}
	if c.Usage != nil {
		f.usage = *c.Usage
	}
	if c.Timings != nil {
		f.timings = *c.Timings
	}
	if len(c.Choices) == 0 {
		return nil
	}
	a, choice := &f.answer, &c.Choices[0]
	whole, delta := &choice.Message, &choice.Delta
	a.Text += choice.Text + whole.Content + delta.Content
	a.Reasoning += cmp.Or(whole.ReasoningContent, whole.Reasoning, delta.ReasoningContent, delta.Reasoning)
	for _, call := range slices.Concat(whole.ToolCalls, delta.ToolCalls) {
		a.Calls += call.Function.Name + call.Function.Arguments
	}
	a.Tokens = append(a.Tokens, choice.Logprobs.tokens()...)
	a.Digest = cmp.Or(choice.Digest, a.Digest)
	// A chunk with only a role, or a keep-alive, may come long before the first token.
	if a.FirstToken == 0 && !a.Empty() {
		a.FirstToken = time.Since(f.began)
	}
	f.answered, f.finished = true, f.finished || choice.FinishReason != ""
	return nil
}

// count takes the figures from wherever this server puts them.
func (f *folder) count() {
	a, t := &f.answer, &f.timings
	a.Drafted, a.Accepted = t.Drafted, t.Accepted
	a.PromptTokens, a.GeneratedTokens, a.ReportsCache = f.usage.Prompt, cmp.Or(f.usage.Generated, t.Generated), true
	switch {
	case t.Cached != nil && t.Computed != nil:
		a.CachedTokens, a.PromptTokens = *t.Cached, cmp.Or(a.PromptTokens, *t.Cached+*t.Computed)
	case t.Computed != nil && a.PromptTokens > 0:
		a.CachedTokens = max(0, a.PromptTokens-*t.Computed)
	case f.usage.Details.Cached != nil:
		a.CachedTokens = *f.usage.Details.Cached
	default:
		a.ReportsCache = false
	}
}

// Empty reports whether the answer shows nothing of what the model computed.
func (a *Answer) Empty() bool {
	return a.Text == "" && a.Reasoning == "" && a.Calls == "" && a.Digest == "" && len(a.Tokens) == 0
}
