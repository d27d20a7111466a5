package api

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Converse gives the request a conversation, with the fields that all dialects of conversations take.
// formats holds the dialect's own.
func (r *Request) Converse(f *Fields, formats Formats) *idem.Conversation {
	formats.Read(f)
	continues := f.Flag("continue_final_message")
	r.FormatParam, r.Conversation = formats.Param, &idem.Conversation{
		Thinking: readThinking(f), Response: formats.Format, TemplateArgs: Public(f.Value("chat_template_kwargs")),
		SingleCall: !Or(f.Bool("parallel_tool_calls"), true),
		Continue:   continues, NoGenerationPrompt: !Or(f.Bool("add_generation_prompt"), true) && !continues,
	}
	return r.Conversation
}

// LeftOut notes a number of things that the model was not shown, unless it is 0.
func (r *Request) LeftOut(count int, things string) {
	if count > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("left out %d %s", count, things))
	}
}

// Function reads a function tool whose schema is under schemaKey. path is where the request has it.
func Function(definition jsonv.Value, path, schemaKey string) (idem.Tool, error) {
	tool := idem.Tool{
		Name: definition.Get("name").Str(), Description: definition.Get("description").Str(),
		Strict: definition.Get("strict").Bool(),
	}
	switch schema := definition.Get(schemaKey); {
	case tool.Name == "":
		return tool, Invalid("tools", "%s.name is missing", path)
	case schema.Kind() == jsonv.Object:
		tool.Parameters = Public(schema)
	case !Missing(schema):
		return tool, Invalid("tools", "%s.%s must be a JSON Schema object", path, schemaKey)
	}
	return tool, nil
}

// ChoiceModes are the values of a tool_choice that is a string.
var ChoiceModes = map[string]idem.ToolChoice{
	"auto": {Mode: idem.ChoiceAuto}, "none": {Mode: idem.ChoiceNone}, "required": {Mode: idem.ChoiceRequired},
}

// CalledName is a tool's name as the model must write it.
func CalledName(tool idem.Tool) string {
	return strings.TrimPrefix(tool.Namespace+"__", "__") + tool.Name
}

// Offer words a tool that comes in the middle of a history. Listing it at the start would void the cache.
func Offer(tool idem.Tool) string {
	members := []jsonv.Member{{Key: "name", Value: jsonv.NewString(CalledName(tool))}}
	schema := tool.Parameters.String()
	if tool.Custom {
		schema = `{"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}`
	}
	if parameters, _ := jsonv.Parse(schema); !Missing(parameters) || tool.Description != "" { // it was parsed before
		members = append(members,
			jsonv.Member{Key: "description", Value: jsonv.NewString(tool.Description)}, jsonv.Member{Key: "parameters", Value: parameters})
	}
	return "You may now call this tool: " + string(jsonv.NewObject(members...).Append(nil, jsonv.Python))
}

// Arguments returns the text of a call's arguments, which clients send as a string or as JSON.
func Arguments(v jsonv.Value) string {
	if Missing(v) || v.Kind() == jsonv.String {
		return v.Str()
	}
	return v.String()
}

// CheckTexts refuses an object in which one of the keys holds anything but a string, which would be lost.
// Like the errors of all that reads a history, its own starts with the name of the field at fault.
func CheckTexts(object jsonv.Value, keys ...string) error {
	for _, key := range keys {
		if v := object.Get(key); !Missing(v) && v.Kind() != jsonv.String {
			return fmt.Errorf("%s must be a string", key)
		}
	}
	return nil
}

// Content reads a field that is a string or an array of parts.
func Content(content jsonv.Value, field string, part func(jsonv.Value) ([]idem.Part, error)) ([]idem.Part, error) {
	switch {
	case Missing(content):
		return nil, nil
	case content.Kind() == jsonv.String:
		return idem.Text(content.Str()), nil
	case content.Kind() != jsonv.Array:
		return nil, fmt.Errorf("%s must be a string or an array of parts", field)
	}
	parts := make([]idem.Part, 0, len(content.Items()))
	for i, item := range content.Items() {
		next, err := part(item)
		if err != nil {
			return nil, fmt.Errorf("%s[%d].%w", field, i, err)
		}
		parts = append(parts, next...)
	}
	return parts, nil
}

// TextPart reads a part that has its text under key.
func TextPart(part jsonv.Value, key string) ([]idem.Part, error) {
	if part.Get(key).Kind() != jsonv.String {
		return nil, fmt.Errorf("%s must be a string", key)
	}
	return idem.Text(part.Get(key).Str()), nil
}

// Media returns content that is not text.
func Media(kind string) []idem.Part { return []idem.Part{{Media: kind}} }

// Image returns an image whose data is the first of the values that is a string. What is wrong with it is for the
// model to judge, which refuses it only in the newest user message.
func Image(values ...jsonv.Value) []idem.Part {
	part := idem.Part{Media: "image"}
	if i := slices.IndexFunc(values, func(v jsonv.Value) bool { return v.Kind() == jsonv.String }); i >= 0 {
		part.Data = values[i].Str()
	}
	return []idem.Part{part}
}

// ImageURL returns an image of OpenAI's, whose URL clients send bare or in an object.
func ImageURL(part jsonv.Value) []idem.Part {
	url := part.Get("image_url")
	return Image(url, url.Get("url"))
}

// Reasoning returns past reasoning in any shape that clients keep it in: a string, an object with a text, a
// content or a summary, or a list of those.
func Reasoning(v jsonv.Value) string {
	if v.Kind() == jsonv.Object {
		for _, key := range []string{"text", "thinking", "content", "summary"} {
			if text := Reasoning(v.Get(key)); text != "" {
				return text
			}
		}
	}
	var texts []string
	for _, item := range v.Items() {
		if text := Reasoning(item); text != "" {
			texts = append(texts, text)
		}
	}
	return v.Str() + strings.Join(texts, "\n\n")
}
