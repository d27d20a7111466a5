package openai

import (
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// defaultCompletionTokens is OpenAI's limit for a completion that names none.
const defaultCompletionTokens = 16

// Completions is the dialect of /v1/completions.
type Completions struct{ Errors }

type completionRequest struct {
	commonFields
	Prompt         jsonv.Value `json:"prompt"`
	Logprobs       *int        `json:"logprobs"`
	Echo           bool        `json:"echo"`
	Suffix         string      `json:"suffix"`
	BestOf         int         `json:"best_of"`
	ResponseFormat struct {
		Type string `json:"type"`
	} `json:"response_format"`
}

// Decode implements api.Dialect.
func (Completions) Decode(body []byte) (*api.Request, error) {
	var wire completionRequest
	if err := api.Unmarshal(body, &wire); err != nil {
		return nil, err
	}
	if wire.MaxTokens == nil {
		wire.MaxTokens = new(defaultCompletionTokens)
	}
	request, err := wire.decode()
	if err != nil {
		return nil, err
	}
	switch {
	case wire.Suffix != "":
		return nil, api.Invalid("suffix", "suffix is not supported; write the model's infill tokens into the prompt")
	case wire.BestOf > request.Settings.Choices:
		return nil, api.Invalid("best_of", "best_of is not supported; ask for n choices and compare their logprobs")
	case wire.Echo && wire.Logprobs != nil:
		return nil, api.Invalid("echo", "the prompt's log-probabilities are not computed, so echo cannot be combined with logprobs")
	case wire.ResponseFormat.Type != "" && wire.ResponseFormat.Type != "text":
		return nil, api.Invalid("response_format", "response_format needs /v1/chat/completions")
	}
	if wire.Logprobs != nil {
		if err := checkTopLogprobs("logprobs", *wire.Logprobs); err != nil {
			return nil, err
		}
		request.Settings.Logprobs, request.Settings.TopLogprobs = true, *wire.Logprobs
	}
	if request.Prompts, err = decodePrompts(wire.Prompt, request.Settings.Choices); err != nil {
		return nil, err
	}
	request.NewEncoder = func(x *api.Exchange) api.Encoder { return newCompletionEncoder(x, &wire, request) }
	return request, nil
}

// decodePrompts reads one prompt or a list of them, each of which gets so many choices.
func decodePrompts(v jsonv.Value, choices int) ([]api.Prompt, error) {
	items := v.Items()
	if len(items) == 0 || items[0].Kind() != jsonv.String && items[0].Kind() != jsonv.Array {
		prompt, err := decodePrompt(v, "prompt")
		return []api.Prompt{prompt}, err
	}
	if len(items)*choices > idem.MaxChoices {
		return nil, api.Invalid("prompt", "%d prompts with n = %d make %d choices, but the limit is %d",
			len(items), choices, len(items)*choices, idem.MaxChoices)
	}
	prompts := make([]api.Prompt, len(items))
	for i, item := range items {
		var err error
		if prompts[i], err = decodePrompt(item, fmt.Sprintf("prompt[%d]", i)); err != nil {
			return nil, err
		}
	}
	return prompts, nil
}

func decodePrompt(v jsonv.Value, path string) (api.Prompt, error) {
	if v.Kind() == jsonv.String {
		return api.Prompt{Text: v.Str()}, nil
	}
	if v.Kind() != jsonv.Array {
		return api.Prompt{}, api.Invalid("prompt", "%s must be a string or an array of token ids", path)
	}
	tokens := make([]int32, len(v.Items()))
	for i, item := range v.Items() {
		id, ok := item.Int()
		if !ok || id < 0 || id > math.MaxInt32 {
			return api.Prompt{}, api.Invalid("prompt", "%s[%d] is not a token id", path, i)
		}
		tokens[i] = int32(id)
	}
	return api.Prompt{Tokens: tokens}, nil
}

type completionEncoder struct {
	encoder
	echoes  []string // for each prompt, what precedes its answers
	offsets []int    // for each choice, the characters of the tokens reported so far
}

func newCompletionEncoder(x *api.Exchange, wire *completionRequest, request *api.Request) *completionEncoder {
	e := &completionEncoder{
		encoder: newEncoder(x, &wire.commonFields, &request.Settings, "cmpl-", "text_completion", choice{Text: new("")}),
		echoes:  make([]string, len(request.Prompts)),
		offsets: make([]int, len(request.Prompts)*request.Settings.Choices),
	}
	if wire.Echo {
		for i, prompt := range request.Prompts {
			e.echoes[i] = prompt.Text + x.Model.Detokenize(prompt.Tokens)
		}
	}
	return e
}

func (e *completionEncoder) echo(choice int) string { return e.echoes[choice/e.settings.Choices] }

// Whole implements api.Encoder.
func (e *completionEncoder) Whole(reply *idem.Reply) any {
	choices := make([]choice, len(reply.Choices))
	for i := range choices {
		whole := &reply.Choices[i]
		choices[i] = e.finished(e.choice(i, e.echo(i)+whole.Text, whole.Tokens), i, whole)
	}
	return e.summed(e.chunk(choices...), reply.Usage)
}

// Start implements api.Encoder.
func (e *completionEncoder) Start(w *api.EventWriter) {
	for i := range e.offsets {
		if echo := e.echo(i); echo != "" {
			w.Send("", e.chunk(e.choice(i, echo, nil)))
		}
	}
}

// Event implements api.Encoder.
func (e *completionEncoder) Event(w *api.EventWriter, event idem.Event) {
	text, tokens := "", e.reportedTokens(event)
	for _, d := range event.Deltas {
		text += d.Text
	}
	if text != "" || tokens != nil {
		w.Send("", e.chunk(e.choice(event.Choice, text, tokens)))
	}
}

type completionLogprobs struct {
	Tokens        []string      `json:"tokens"`
	TokenLogprobs []float64     `json:"token_logprobs"`
	TopLogprobs   []jsonv.Value `json:"top_logprobs"`
	TextOffset    []int         `json:"text_offset"`
}

func (e *completionEncoder) choice(index int, text string, tokens []idem.Token) choice {
	c := choice{Index: index, Text: &text, TokenIDs: e.tokenIDs(tokens)}
	if !e.settings.Logprobs || len(tokens) == 0 {
		return c
	}
	var list completionLogprobs
	for _, token := range tokens {
		list.Tokens = append(list.Tokens, e.spell(token))
		list.TokenLogprobs = append(list.TokenLogprobs, float64(token.Logprob))
		list.TopLogprobs = append(list.TopLogprobs, e.alternatives(token))
		list.TextOffset = append(list.TextOffset, e.offsets[index])
		for _, b := range []byte(token.Text) {
			if utf8.RuneStart(b) {
				e.offsets[index]++
			}
		}
	}
	c.Logprobs = list
	return c
}

// alternatives lists the likeliest tokens in order, and the drawn one if it is not among them.
func (e *completionEncoder) alternatives(token idem.Token) jsonv.Value {
	var members []jsonv.Member
	for _, t := range slices.Concat(token.Top, []idem.Token{token}) {
		key := e.spell(t)
		if !slices.ContainsFunc(members, func(m jsonv.Member) bool { return m.Key == key }) {
			members = append(members, jsonv.Member{Key: key, Value: jsonv.NewFloat(float64(t.Logprob))})
		}
	}
	return jsonv.NewObject(members...)
}
