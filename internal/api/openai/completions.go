package openai

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// defaultCompletionTokens is OpenAI's limit for a completion that names none.
const defaultCompletionTokens = 16

// Completions is the dialect of /v1/completions.
type Completions struct{ Errors }

// Decode implements api.Dialect.
func (Completions) Decode(f *api.Fields) *api.Request {
	request, options := newRequest(f, defaultCompletionTokens, f.Flag("echo"))
	settings := &request.Settings
	top, echo := f.IntIn(0, idem.MaxTopLogprobs, "logprobs"), f.Flag("echo")
	settings.Logprobs, settings.TopLogprobs = top != nil, api.Or(top, 0)
	settings.PromptLogprobs = echo && settings.Logprobs
	var formats api.Formats
	formats.Read(f)
	settings.Format, request.FormatParam = formats.Format, formats.Param

	var err error
	request.Prompts, err = decodePrompts(f.Value("prompt"), settings.Choices)
	f.Check(err)
	noBOS := !api.Or(f.Bool("add_special_tokens"), true)
	for i := range request.Prompts {
		prompt := &request.Prompts[i]
		prompt.NoBOS = noBOS
		if suffix := f.Text("suffix"); suffix != "" {
			prompt.Gap = &idem.Gap{Prefix: prompt.Text, Suffix: suffix}
		}
		if prompt.Gap != nil && (echo || noBOS || prompt.Tokens != nil) {
			f.Refuse("suffix", "needs a prompt of text, and neither echo nor add_special_tokens: false")
		}
	}
	f.RefuseForeign()
	request.NewEncoder = func(x *api.Exchange) api.Encoder { return newCompletionEncoder(x, options, echo, request) }
	return request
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
		id, ok := api.TokenID(item)
		if !ok {
			return api.Prompt{}, api.Invalid("prompt", "%s[%d] is not a token id", path, i)
		}
		tokens[i] = id
	}
	return api.Prompt{Tokens: tokens}, nil
}

type completionEncoder struct {
	encoder
	echoed  []api.Prompt // empty unless they precede their answers
	offsets []int        // for each choice, the characters of the tokens reported so far
}

func newCompletionEncoder(x *api.Exchange, options replyOptions, echo bool, request *api.Request) *completionEncoder {
	e := &completionEncoder{
		encoder: newEncoder(x, options, &request.Settings, "cmpl-", "text_completion", choice{Text: new("")}),
		offsets: make([]int, len(request.Prompts)*request.Settings.Choices),
	}
	e.logprobs = e.columns
	if echo {
		e.echoed = request.Prompts
	}
	if request.Settings.PromptLogprobs {
		for choice := range e.offsets {
			e.promptLeft = append(e.promptLeft, len(x.Prompts[choice/request.Settings.Choices]))
		}
	}
	return e
}

func (e *completionEncoder) echo(choice int) string {
	if e.echoed == nil {
		return ""
	}
	prompt := e.echoed[choice/e.settings.Choices]
	return prompt.Text + e.Model.Detokenize(prompt.Tokens)
}

// Whole implements api.Encoder.
func (e *completionEncoder) Whole(reply *idem.Reply) any {
	return e.whole(e.header.Object, reply, func(i int) choice { return choice{Text: new(e.echo(i) + reply.Choices[i].Text)} })
}

// Start implements api.Encoder.
func (e *completionEncoder) Start(w *api.EventWriter) {
	for i := range e.offsets {
		if echo := e.echo(i); echo != "" {
			e.send(w, e.header, choice{Index: i, Text: &echo}, nil)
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
		e.send(w, e.header, choice{Index: event.Choice, Text: &text}, tokens)
	}
}

// columns words log-probabilities as this route has them: a list for each fact about the tokens.
func (e *completionEncoder) columns(choice int, tokens iter.Seq[idem.Token]) (object any) {
	add := func(key string, fact func(idem.Token) any) {
		object = api.Extended{Base: object, Key: key, Value: api.ListOf(tokens, fact)}
	}
	add("tokens", func(t idem.Token) any { return e.spell(t) })
	isFirst := func(t idem.Token) bool { return math.IsNaN(float64(t.Logprob)) } // of the prompt, which nothing predicts
	scored := func(fact func(idem.Token) any) func(idem.Token) any {
		return func(t idem.Token) any {
			if isFirst(t) {
				return nil
			}
			return fact(t)
		}
	}
	add("token_logprobs", scored(func(t idem.Token) any { return float64(t.Logprob) }))
	add("top_logprobs", scored(func(t idem.Token) any { return e.alternatives(t) }))
	add("text_offset", func(t idem.Token) any {
		offset := e.offsets[choice]
		if isFirst(t) && !strings.HasPrefix(e.echo(choice), t.Text) { // a BOS that the text does not have
			return offset
		}
		for _, b := range []byte(t.Text) {
			if utf8.RuneStart(b) {
				e.offsets[choice]++
			}
		}
		return offset
	})
	return object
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
