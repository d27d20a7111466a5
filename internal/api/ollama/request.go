// Package ollama speaks ollama's API.
package ollama

import (
	"fmt"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

type object = map[string]any

// Errors gives errors ollama's shape.
type Errors struct{}

// ErrorBody implements api.Dialect.
func (Errors) ErrorBody(e *api.Error) any { return object{"error": e.Message} }

// loadOptions say how ollama loads a model, which is the server's own matter here.
var loadOptions = []string{
	"num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "num_keep", "numa", "low_vram", "f16_kv", "logits_all",
	"vocab_only", "use_mmap", "use_mlock", "embedding_only",
}

// newRequest reads the fields of both routes.
func newRequest(f *api.Fields, chat bool) (*api.Request, api.Formats) {
	options := f.Object("options")
	request := api.NewRequest(options)
	request.Stream, request.Lines = api.Or(f.Bool("stream"), true), true
	settings := &request.Settings
	settings.MaxTokens = max(api.Or(options.Int("num_predict"), 0), 0)
	settings.TopLogprobs = api.Or(f.IntIn(0, idem.MaxTopLogprobs, "top_logprobs"), 0)
	settings.Logprobs = f.Flag("logprobs") || settings.TopLogprobs > 0
	settings.Digest = settings.Digest || f.Flag("logits_digest")
	options.Ignore(loadOptions...)
	options.RefuseUnlessNeutral(api.Unsupported{Name: "penalize_newline", Neutral: "true"})
	options.RefuseForeign()
	f.Ignore("model", "keep_alive", "truncate", "shift")
	request.NewEncoder = func(x *api.Exchange) api.Encoder {
		return &encoder{Exchange: x, chat: chat, logprobs: settings.Logprobs}
	}

	formats := api.Formats{Param: "format"}
	switch format := f.Value("format"); {
	case format.Kind() == jsonv.Object:
		formats.Format = idem.ResponseFormat{Kind: idem.ResponseJSONSchema, Schema: api.Public(format)}
	case format.Str() == "json":
		formats.Format.Kind = idem.ResponseJSONObject
	case format.IsZero() || format.Kind() == jsonv.String && format.Str() == "":
		formats.Param = ""
	default:
		f.Refuse("format", `must be "json" or a JSON Schema`)
	}
	return request, formats
}

// onlyLoad answers a request without text, by which clients have a model loaded.
func onlyLoad(request *api.Request, chat bool) {
	request.Immediate = func(x *api.Exchange) any {
		reply := (&encoder{Exchange: x, chat: chat}).chunk(&piece{})
		reply["done"], reply["done_reason"] = true, "load"
		return reply
	}
}

// Generate is the dialect of /api/generate.
type Generate struct{ Errors }

// Decode implements api.Dialect.
func (Generate) Decode(f *api.Fields) *api.Request {
	request, formats := newRequest(f, false)
	prompt, suffix, system, images, raw := f.Text("prompt"), f.Text("suffix"), f.Text("system"), f.List("images"), f.Flag("raw")
	f.RefuseUnlessNeutral(
		api.Unsupported{Name: "template", Neutral: `""`, Advice: "send raw, or start the server with --chat-template"},
		api.Unsupported{Name: "context", Neutral: "[]", Advice: "send the history to /api/chat"},
	)
	switch {
	case prompt == "" && suffix == "" && len(images) == 0:
		onlyLoad(request, false)
	case (raw || suffix != "") && len(images) > 0:
		f.Refuse("images", "need the chat template, which raw and suffix leave out")
	case raw && (system != "" || suffix != ""):
		f.Refuse("raw", "cannot be combined with system or suffix")
	case raw || suffix != "":
		request.Settings.Format, request.FormatParam = formats.Format, formats.Param
		request.Prompts = []api.Prompt{{Text: prompt}}
		if suffix != "" {
			request.Prompts[0].Gap = &idem.Gap{Prefix: prompt, Suffix: suffix}
		}
		f.Ignore("think")
	default:
		c := request.Converse(f, formats)
		if system != "" {
			c.Messages = []idem.Message{{Role: idem.System, Content: idem.Text(system)}}
		}
		c.Messages = append(c.Messages, idem.Message{Role: idem.User, Content: content(prompt, images)})
	}
	return request
}

func content(text string, images []jsonv.Value) (parts []idem.Part) {
	for _, image := range images {
		parts = append(parts, api.Image(image)...)
	}
	if text == "" {
		return parts
	}
	return append(parts, idem.Text(text)...)
}

// Chat is the dialect of /api/chat.
type Chat struct{ Errors }

// Decode implements api.Dialect.
func (Chat) Decode(f *api.Fields) *api.Request {
	request, formats := newRequest(f, true)
	c := request.Converse(f, formats)
	var h history
	for i, wire := range f.List("messages") {
		if err := h.add(wire); err != nil {
			f.Check(api.Invalid("messages", "messages[%d].%v", i, err))
			break
		}
	}
	c.Messages = h.messages
	for i, definition := range f.List("tools") {
		tool, err := api.Function(definition.Get("function"), fmt.Sprintf("tools[%d].function", i), "parameters")
		f.Check(err)
		tool.Definition = api.Public(definition)
		c.Tools = append(c.Tools, tool)
	}
	if len(c.Messages) == 0 {
		onlyLoad(request, true)
	} else if last := &c.Messages[len(c.Messages)-1]; last.Role == idem.Assistant && len(last.ToolCalls) == 0 {
		c.Continue = true
	}
	return request
}
