// Package llamacpp speaks llama-server's own routes.
package llamacpp

import (
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/openai"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

type object = map[string]any

// Infill is the dialect of /infill.
type Infill struct{ openai.Errors }

// Decode implements api.Dialect.
func (Infill) Decode(f *api.Fields) *api.Request {
	request := api.NewRequest(f)
	request.ReadLimit(f, false)
	var formats api.Formats
	formats.Read(f)
	request.Settings.Format, request.FormatParam = formats.Format, formats.Param

	for _, name := range []string{"input_prefix", "input_suffix"} {
		if !f.Has(name) {
			f.Refuse(name, "is missing")
		}
	}
	gap := &idem.Gap{
		Prefix: f.Text("input_prefix"), Suffix: f.Text("input_suffix"), Typed: f.Text("prompt"),
		Project: true, MinIndent: api.Or(f.Int("n_indent"), 0),
	}
	for i, chunk := range f.List("input_extra") {
		if chunk.Get("text").Kind() != jsonv.String || api.CheckTexts(chunk, "filename") != nil {
			f.Refuse("input_extra", "must hold objects with a text, and perhaps a filename, but item %d is none", i)
		}
		file := idem.File{Name: chunk.Get("filename").Str(), Text: chunk.Get("text").Str()}
		if api.Missing(chunk.Get("filename")) {
			file.Name = "tmp"
		}
		gap.Files = append(gap.Files, file)
	}
	request.Prompts = []api.Prompt{{Gap: gap}}

	// Editors ask for llama-server's infill sampler, which leaves little but the likeliest token.
	if slices.ContainsFunc(f.List("samplers"), func(v jsonv.Value) bool { return v.Str() == "infill" }) {
		request.Settings.Temperature = new(0.0)
	} else if len(f.List("samplers")) > 0 {
		f.Refuse("samplers", `is not supported unless it has "infill", which is greedy here`)
	}
	f.Ignore("t_max_predict_ms") // editors always send it, and an answer never depends on time
	e := encoder{fields: f.Texts("response_fields"), withTokens: f.Flag("return_tokens")}
	f.RefuseForeign()
	request.NewEncoder = func(x *api.Exchange) api.Encoder {
		e.Exchange, e.tokens = x, []int32{}
		return &e
	}
	return request
}

type encoder struct {
	*api.Exchange
	fields     []string // the only ones to send, if there are any
	withTokens bool
	tokens     []int32
}

// Collect implements api.Encoder.
func (e *encoder) Collect(event idem.Event) int {
	if !e.withTokens || event.Token == nil {
		return 0
	}
	e.tokens = append(e.tokens, event.Token.ID)
	return 8 // in a list that grows
}

// Whole implements api.Encoder.
func (e *encoder) Whole(reply *idem.Reply) any { return e.last(reply, reply.Choices[0].Text) }

func (e *encoder) last(reply *idem.Reply, content string) object {
	choice, u, receipt := &reply.Choices[0], reply.Usage, e.Receipt(reply)
	stopType := "eos"
	if choice.Stop != "" {
		stopType = "word"
	} else if choice.Finish == idem.FinishLength {
		stopType = "limit"
	}
	t := receipt.Timings
	rate := func(tokens int, milliseconds float64) float64 {
		return 1000 * float64(tokens) / max(milliseconds, 0.001)
	}
	whole := object{
		"index": 0, "content": content, "tokens": e.tokens, "stop": true, "stop_type": stopType, "stopping_word": choice.Stop,
		"model": e.Model.Info().Name, "prompt": e.Model.Detokenize(e.Prompts[0]), "truncated": e.Cut,
		"tokens_evaluated": u.PromptTokens, "tokens_predicted": u.GeneratedTokens, "tokens_cached": u.CachedTokens,
		"seed": receipt.Seed, "system_fingerprint": receipt.Fingerprint,
		"timings": object{
			"prompt_n": t.PromptN, "cache_n": t.CacheN, "prompt_ms": t.PromptMS, "prompt_per_second": rate(t.PromptN, t.PromptMS),
			"predicted_n": t.PredictedN, "predicted_ms": t.PredictedMS, "predicted_per_second": rate(t.PredictedN, t.PredictedMS),
			"draft_n": t.DraftN, "draft_n_accepted": t.DraftNAccepted,
		},
	}
	if receipt.Digest != "" {
		whole["logits_digest"] = receipt.Digest
	}
	if len(e.fields) == 0 {
		return whole
	}
	chosen := object{}
	for _, path := range e.fields { // such as timings/prompt_n
		outer, inner, nested := strings.Cut(path, "/")
		value := whole[outer]
		if nested {
			group, _ := value.(object)
			value = group[inner]
		}
		if value != nil {
			chosen[path] = value
		}
	}
	return chosen
}

// Start implements api.Encoder.
func (*encoder) Start(*api.EventWriter) {}

// Event implements api.Encoder.
func (*encoder) Event(w *api.EventWriter, event idem.Event) {
	content, tokens := "", []int32{}
	for _, d := range event.Deltas {
		content += d.Text
	}
	if event.Token != nil {
		tokens = append(tokens, event.Token.ID)
	}
	w.Send("", object{"index": 0, "content": content, "tokens": tokens, "stop": false})
}

// KeepAlive implements api.Encoder.
func (e *encoder) KeepAlive(w *api.EventWriter) { e.Event(w, idem.Event{}) }

// End implements api.Encoder.
func (e *encoder) End(w *api.EventWriter, reply *idem.Reply) { w.Send("", e.last(reply, "")) }

// Fail implements api.Encoder.
func (*encoder) Fail(w *api.EventWriter, failure *api.Error) { w.Send("", Infill{}.ErrorBody(failure)) }
