package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// maxScalar is the longest raw text that is still tried as a number, boolean or null.
const maxScalar = 64

// pythonScalars are how some templates print these values, and so how their models write them.
var pythonScalars = map[string]string{"True": "true", "False": "false", "None": "null"}

type valueMode uint8

const (
	undecided valueMode = iota // held back until its type is known
	asString
	asJSON
)

// xmlValue converts the raw text of one parameter to JSON. Only the schema says whether 007 is a string.
type xmlValue struct {
	root, schema jsonv.Value
	kinds        kindSet
	mode         valueMode
	held         []byte
}

// newXMLValue starts the value of the parameter key, for a tool whose schema is root.
func newXMLValue(root jsonv.Value, key string) xmlValue {
	schema := propertySchema(root, key)
	return xmlValue{kinds: kindsOf(root, schema), root: root, schema: schema}
}

// write takes more of the value and returns the JSON that is now certain.
func (v *xmlValue) write(text string) string {
	switch v.mode {
	case asJSON:
		return text
	case asString:
		quoted := jsonv.NewString(text).String()
		return quoted[1 : len(quoted)-1]
	case undecided:
	}
	if v.held = append(v.held, text...); len(v.held) == 0 {
		return ""
	}
	container := v.held[0] == '{' && v.kinds.has(jsonv.Object) || v.held[0] == '[' && v.kinds.has(jsonv.Array)
	switch {
	case container && !v.kinds.has(jsonv.String):
		v.mode = asJSON
		return string(v.held)
	case !container && v.kinds.has(jsonv.String) && (len(v.held) > maxScalar || v.kinds == stringOnly):
		v.mode = asString
		return `"` + v.write(string(v.held))
	}
	return ""
}

// end returns the rest of the value's JSON.
func (v *xmlValue) end() string {
	switch v.mode {
	case asJSON:
		return ""
	case asString:
		return `"`
	case undecided:
	}
	raw := string(v.held)
	spelled := strings.Trim(raw, whitespace)
	if spelled != raw && v.kinds.has(jsonv.String) || listsString(v.root, v.schema, raw) {
		return jsonv.NewString(raw).String()
	}
	if scalar, ok := pythonScalars[spelled]; ok {
		spelled = scalar
	}
	if parsed, err := jsonv.Parse(spelled); err == nil && parsed.Kind() != jsonv.String {
		// With no string allowed, 2.0 for an integer is nearer the truth than "2.0".
		if v.kinds.has(parsed.Kind()) || !v.kinds.has(jsonv.String) {
			return spelled
		}
	}
	return jsonv.NewString(raw).String()
}
