package grammar

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// keywordForms are members of a schema, in which § stands for a subschema and ¤ for a small number.
var keywordForms = []string{
	`"type":"object"`, `"type":"array"`, `"type":"string"`, `"type":"integer"`, `"type":"number"`, `"type":["string","null"]`,
	`"enum":["a","ab",¤,null,1.5]`, `"enum":[[¤],{"a":¤},true]`, `"const":¤`, `"const":"ab"`, `"$ref":"#/$defs/list"`,
	`"anyOf":[§,§]`, `"allOf":[§,§]`, `"oneOf":[§,§]`, `"not":{}`,
	`"properties":{"a":§}`, `"properties":{"ab":§,"a":§}`, `"required":["a"]`, `"required":["id","ab"]`,
	`"additionalProperties":false`, `"additionalProperties":§`, `"patternProperties":{"^a":§}`, `"propertyNames":§`,
	`"minProperties":¤`, `"maxProperties":¤`, `"items":§`, `"items":false`, `"prefixItems":[§,§]`, `"minItems":¤`, `"maxItems":¤`,
	`"minLength":¤`, `"maxLength":¤`, `"pattern":"^a+b?$"`, `"pattern":"[0-9]{¤}"`, `"format":"date"`, `"format":"ipv4"`,
	`"minimum":-¤`, `"minimum":¤.5`, `"maximum":¤`, `"exclusiveMinimum":¤`, `"exclusiveMaximum":¤`, `"multipleOf":2`, `"multipleOf":0.25`,
	`"patternProperties":{"b$":§,"^i":§}`, `"properties":{"id":§,"é/":§,"b":§,"a":§}`, `"maximum":0.00¤`, `"minimum":¤e1`,
}

const listDefinition = `"$defs":{"list":{"type":"array","items":{"anyOf":[{"type":"integer"},{"$ref":"#/$defs/list"}]}}}`

// choices are a fuzzer's bytes, read as decisions. Once they run out, each is 0.
type choices []byte

func (c *choices) next(among int) int {
	if len(*c) == 0 {
		return 0
	}
	first := (*c)[0]
	*c = (*c)[1:]
	return int(first) % among
}

func (c *choices) members(depth int) (members []string) {
	used := map[string]bool{}
	for range c.next(5) * min(depth, 1) {
		form := keywordForms[c.next(len(keywordForms))]
		if keyword, _, _ := strings.Cut(form, ":"); !used[keyword] {
			used[keyword] = true
			members = append(members, c.fill(form, depth))
		}
	}
	return members
}

func (c *choices) fill(form string, depth int) string {
	var text strings.Builder
	for _, r := range form {
		switch r {
		case '§':
			text.WriteString("{" + strings.Join(c.members(depth-1), ",") + "}")
		case '¤':
			fmt.Fprint(&text, c.next(5))
		default:
			text.WriteRune(r)
		}
	}
	return text.String()
}

// FuzzKeywords combines keywords, where changes to a schema's text mostly break its JSON. Whatever a strict
// schema lets the model write must satisfy an independent validator.
func FuzzKeywords(f *testing.F) {
	source := rand.NewChaCha8([32]byte{})
	for i := range 200 {
		seed := make([]byte, 32+i%2)
		must(source.Read(seed))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := choices(data)
		schema := "{" + strings.Join(append(c.members(3), listDefinition), ",") + "}"
		rule, _, err := Schema(must(jsonv.Parse(schema)), Options{Strict: true, Arguments: len(data)%2 == 1})
		if err != nil {
			return
		}
		t.Log(schema)
		rng, start, validate := rand.New(rand.NewPCG(uint64(len(data)), 0)), matcher(rule), judge(schema)
		for range 4 {
			if text, ended := wander(t, rng, start.Clone(), false); ended && validate(text) != nil {
				t.Errorf("%s: %v", text, validate(text))
			}
		}
	})
}
