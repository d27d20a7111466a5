package chat

import (
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// A value ends only where the rest of the syntax follows its closing tag, so it may hold any of the tags.
const (
	beforeNextParameter = parameterClose + parameterOpen
	afterLastParameter  = parameterClose + functionClose + "\n" + callClose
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

func (p *Parser) firstParameter() bool {
	end, parameter := cursor{rest: p.pending}, cursor{rest: p.pending}
	end.words(functionClose)
	parameter.words(parameterOpen)
	switch {
	case end.starved || parameter.starved:
		return false
	case !parameter.failed:
		p.arguments("{")
		return p.afterTag(parameter.rest, p.parameterName)
	}
	p.arguments("{}")
	p.endCall()
	p.state = p.skipping(functionClose, callClose)
	return true
}

func (p *Parser) parameterName() bool {
	at, found := findTag(p.pending, afterName)
	if p.call.key = append(p.call.key, p.take(at)...); !found {
		return false
	}
	key := string(p.call.key)
	p.call.key = nil
	p.arguments(jsonv.NewString(key).String() + ": ")
	root := p.call.tool.schema
	schema := propertySchema(root, key)
	p.call.value = xmlValue{kinds: kindsOf(root, schema), root: root, schema: schema}
	return p.afterTag(p.pending[len(afterName):], p.parameterValue)
}

func (p *Parser) parameterValue() bool {
	next, nextFound := findTag(p.pending, beforeNextParameter)
	last, lastFound := findTag(p.pending, afterLastParameter)
	at := min(next, last)
	text, value := p.pending[:at], &p.call.value
	switch {
	case nextFound && at == next:
		p.arguments(value.write(text) + value.end() + ", ")
		return p.afterTag(p.pending[at+len(beforeNextParameter):], p.parameterName)
	case lastFound && at == last:
		p.arguments(value.write(text) + value.end() + "}")
		p.endCall()
		return p.afterTag(p.pending[at+len(afterLastParameter):], p.beforeAnswer)
	}
	p.arguments(value.write(p.take(at)))
	return false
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
