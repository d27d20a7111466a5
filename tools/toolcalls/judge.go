package main

import (
	"encoding/json"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const callOpen, callClose = "<tool_call>", "</tool_call>"

// judge reads calls without the product's parser or grammar.
type judge map[string]*jsonschema.Schema

func newJudge() (judge, error) {
	j, compiler := judge{}, jsonschema.NewCompiler()
	for _, tool := range tools {
		// The library does not know OpenAPI's keyword.
		text := strings.ReplaceAll(tool.schema, `"string","nullable":true`, `["string","null"]`)
		schema, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return nil, err
		}
		if err := compiler.AddResource("urn:"+tool.name, schema); err != nil {
			return nil, err
		}
		if j[tool.name], err = compiler.Compile("urn:" + tool.name); err != nil {
			return nil, err
		}
	}
	return j, nil
}

// valid counts the calls of an answer up to the first that is not valid, and returns the length of the
// text that a grammar must leave alone: all of it, or else up to the end of the last valid call.
func (j judge) valid(text string) (calls, length int) {
	for {
		_, opened, found := strings.Cut(text[length:], callOpen)
		if !found {
			return calls, len(text)
		}
		body, rest, closed := strings.Cut(opened, callClose)
		var call struct {
			Name      string
			Arguments any
		}
		if !closed || json.Unmarshal([]byte(body), &call) != nil || j[call.Name] == nil || j[call.Name].Validate(call.Arguments) != nil {
			return calls, length
		}
		calls, length = calls+1, len(text)-len(rest)
	}
}
