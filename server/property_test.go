package server

import (
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"github.com/idem-llm/idem"
)

// anonymous removes what two runs of one request need not share.
func anonymous(reply any) any {
	for _, key := range []string{"id", "created", "created_at", "timings"} {
		delete(reply.(fields), key)
	}
	for _, item := range listAt(reply, "output") {
		delete(item.(fields), "id")
	}
	return reply
}

func TestEveryDialectsStreamFoldsToItsPlainReply(t *testing.T) {
	prose := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", " ", "\n", "é", "😀", `"`, `\`, "<", "</param", "<tool_", "{"}), 0, 5),
		func(pieces []string) string { return strings.Join(pieces, "") })
	piece := rapid.OneOf(prose, rapid.Map(prose, func(text string) string { return xmlCall("edit", "text", text) }))
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		rapid.Check(t, func(r *rapid.T) {
			script := prose.Draw(r, "reasoning") + "\n</think>\n\n" + strings.Join(rapid.SliceOfN(piece, 0, 3).Draw(r, "answer"), "")
			q := query{parameters: "{}", limit: 1 + len(script), extra: fields{"seed": rapid.IntRange(0, 99).Draw(r, "seed"), "cache_prompt": false}}
			switch rapid.IntRange(0, 3).Draw(r, "kind") {
			case 0:
				script, q.limit, q.budget = "", 30, 5 // the model's own bytes, which need not be UTF-8
			case 1:
				q.limit = rapid.IntRange(1, len(script)).Draw(r, "limit")
			}
			path := saying(c.path, script)
			plain, folded := anonymous(c.ask(path, c.body(q, false))), anonymous(c.fold(t, c.events(path, c.body(q, true))))
			if !reflect.DeepEqual(plain, folded) {
				r.Fatalf("the stream gave\n%s\nand the plain reply\n%s", asJSON(folded), asJSON(plain))
			}
		})
	})
}

// boundedSchemas are in the styles of Pydantic and Zod. None allows an endless answer.
var boundedSchemas = []string{
	`{"type": "object", "properties": {"name": {"type": "string", "minLength": 1, "maxLength": 8},
		"age": {"type": "integer", "minimum": -3, "exclusiveMaximum": 120}}, "required": ["name", "age"], "additionalProperties": false}`,
	`{"$defs": {"Point": {"type": "object", "title": "Point", "properties": {"x": {"enum": [1, "two", null]}, "on": {"type": "boolean"}},
		"required": ["x"], "additionalProperties": false}}, "type": "object", "additionalProperties": false, "required": ["points"],
		"properties": {"points": {"type": "array", "items": {"$ref": "#/$defs/Point"}, "minItems": 1, "maxItems": 3}}}`,
	`{"type": "object", "properties": {"day": {"type": "string", "format": "date"}, "id": {"type": "string", "format": "uuid"},
		"code": {"anyOf": [{"type": "string", "pattern": "^[A-Z]{2}-\\d{3}$"}, {"type": "null"}]}},
		"required": ["day", "id", "code"], "additionalProperties": false}`,
	`{"type": "object", "properties": {"pair": {"type": "array", "prefixItems": [{"const": "k"}, {"type": "integer", "minimum": 0, "maximum": 9}],
		"items": false, "minItems": 2}, "share": {"type": "number", "minimum": 0, "maximum": 1}}, "required": ["pair", "share"], "additionalProperties": false}`,
}

func TestConstrainedAnswersOfARandomModelValidate(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		asked, complete := 0, 0
		for _, schema := range boundedSchemas {
			compiler := jsonschema.NewCompiler()
			compiler.AssertFormat()
			if err := compiler.AddResource("schema.json", parse(t, schema)); err != nil {
				t.Fatal(err)
			}
			judge := compiler.MustCompile("schema.json")
			for seed := range 10 {
				q := query{schema: schema, budget: 4, limit: 500, extra: fields{"seed": seed, "temperature": 1}}
				if seed%2 == 1 {
					q.schema, q.parameters, q.mustCall = "", schema, true
				}
				a := c.run(q, "")
				if asked++; a.finish == idem.FinishLength {
					continue
				}
				complete++
				text := a.text + strings.Join(a.arguments, "")
				value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
				if err == nil {
					err = judge.Validate(value)
				}
				if err != nil {
					t.Errorf("seed %d gave %q: %v", seed, text, err)
				}
			}
		}
		t.Logf("%d of %d answers are complete", complete, asked)
		if complete*10 < asked*9 {
			t.Error("that is under 90%")
		}
	})
}
