package api

import (
	"fmt"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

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

// LeftOut returns the note for a number of things that the model was not shown, or none for 0.
func LeftOut(count int, things string) []string {
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("left out %d %s", count, things)}
}

// Arguments returns the text of a call's arguments, which clients send as a string or as an object.
func Arguments(v jsonv.Value) string {
	if v.Kind() == jsonv.Object {
		return v.String()
	}
	return v.Str()
}

// Content reads a field that is a string or an array of parts. Its errors, and part's, start with the
// name of the field at fault.
func Content(content jsonv.Value, field string, part func(jsonv.Value) (idem.Part, error)) ([]idem.Part, error) {
	switch {
	case Missing(content):
		return nil, nil
	case content.Kind() == jsonv.String:
		return idem.Text(content.Str()), nil
	case content.Kind() != jsonv.Array:
		return nil, fmt.Errorf("%s must be a string or an array of parts", field)
	}
	parts := make([]idem.Part, len(content.Items()))
	for i, item := range content.Items() {
		var err error
		if parts[i], err = part(item); err != nil {
			return nil, fmt.Errorf("%s[%d].%w", field, i, err)
		}
	}
	return parts, nil
}

// TextPart reads a part that keeps its text under key.
func TextPart(part jsonv.Value, key string) (idem.Part, error) {
	if part.Get(key).Kind() != jsonv.String {
		return idem.Part{}, fmt.Errorf("%s must be a string", key)
	}
	return idem.Part{Text: part.Get(key).Str()}, nil
}

// Thinking reads an effort by OpenAI's names, and a budget that may be absent or negative for no limit.
func Thinking(effort string, budget *int) idem.Thinking {
	limit := -1
	if budget != nil {
		limit = *budget
	}
	switch {
	case effort == "none" || limit == 0:
		return idem.Thinking{Mode: idem.ThinkingOff}
	case effort != "":
		return idem.Thinking{Mode: idem.ThinkingOn, Effort: effort, Budget: max(limit, 0)}
	default:
		return idem.Thinking{Budget: max(limit, 0)}
	}
}

// ResponseFormat reads the format that the request has under param.
func ResponseFormat(param, kind string, schema jsonv.Value, strict bool) (idem.ResponseFormat, error) {
	switch {
	case kind == "" || kind == "text":
		return idem.ResponseFormat{}, nil
	case kind != "json_object" && kind != "json_schema":
		return idem.ResponseFormat{}, Invalid(param, "%s.type must be text, json_object or json_schema", param)
	case !Missing(schema):
		return idem.ResponseFormat{Kind: idem.ResponseJSONSchema, Schema: Public(schema), Strict: strict}, nil
	case kind == "json_object":
		return idem.ResponseFormat{Kind: idem.ResponseJSONObject}, nil
	default:
		return idem.ResponseFormat{}, Invalid(param, "%s has the type json_schema, but its schema is missing", param)
	}
}
