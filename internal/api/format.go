package api

import (
	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// Formats collects the fields that constrain an answer. A request may have one.
type Formats struct {
	Format idem.ResponseFormat
	Param  string // the field that it came in
}

// Read takes the fields that every dialect has: OpenAI's, llama-server's, and vLLM's old and new ones.
func (c *Formats) Read(f *Fields) {
	c.ReadTyped(f, "response_format", false)
	c.readSchema(f, "json_schema")
	c.readSchema(f, "guided_json")
	c.readPlain(f, "guided_regex", "guided_choice")

	structured := f.Object("structured_outputs")
	c.readSchema(structured, "json")
	c.readPlain(structured, "regex", "choice")
	if structured.Flag("json_object") {
		c.set(structured, "json_object", idem.ResponseFormat{Kind: idem.ResponseJSONObject})
	}
	structured.Ignore("disable_fallback")
	structured.RefuseUnlessNeutral(unsupportedStructure...)
}

var unsupportedStructure = []Unsupported{
	{"grammar", "", useFormat},
	{"structural_tag", "", useFormat},
	{"whitespace_pattern", "", ""},
	{"disable_any_whitespace", "false", ""},
	{"disable_additional_properties", "false", "put additionalProperties in the schema"},
}

// ReadTyped takes an object whose type names a format. Its schema lies in it, or in its json_schema.
func (c *Formats) ReadTyped(parent *Fields, name string, alwaysStrict bool) {
	f := parent.Object(name)
	kind, holder := f.Text("type"), f
	if f.Has("json_schema") {
		holder = f.Object("json_schema")
	}
	holder.Ignore("name", "description")
	schema, strict := holder.Value("schema"), holder.Flag("strict")
	if schema.IsZero() {
		schema = f.Value("schema")
	}
	switch {
	case kind == "text" || kind == "" && schema.IsZero():
	case kind != "json_object" && kind != "json_schema":
		parent.Refuse(name, "must have the type text, json_object or json_schema")
	case !schema.IsZero():
		c.set(parent, name, idem.ResponseFormat{Kind: idem.ResponseJSONSchema, Schema: Public(schema), Strict: strict || alwaysStrict})
	case kind == "json_object":
		c.set(parent, name, idem.ResponseFormat{Kind: idem.ResponseJSONObject})
	default:
		parent.Refuse(name, "has the type json_schema, but its schema is missing")
	}
}

// readSchema takes a bare schema, which vLLM lets be a string. With no switch for it, it is always strict.
func (c *Formats) readSchema(f *Fields, name string) {
	schema := f.Value(name)
	if schema.IsZero() {
		return
	}
	if schema.Kind() == jsonv.String {
		schema = f.parseText(schema.Str())
	}
	if schema.Kind() != jsonv.Object {
		f.Refuse(name, "must be a JSON Schema object")
	}
	c.set(f, name, idem.ResponseFormat{Kind: idem.ResponseJSONSchema, Schema: Public(schema), Strict: true})
}

func (c *Formats) readPlain(f *Fields, regex, choice string) {
	if f.Has(regex) {
		c.set(f, regex, idem.ResponseFormat{Kind: idem.ResponseRegex, Pattern: f.Text(regex)})
	}
	if f.Has(choice) {
		c.set(f, choice, idem.ResponseFormat{Kind: idem.ResponseChoice, Choices: f.Texts(choice)})
	}
}

func (c *Formats) set(f *Fields, name string, format idem.ResponseFormat) {
	// Clients send a schema beside json_object, or twice for two kinds of server.
	narrows := format.Kind == idem.ResponseJSONSchema && (c.Format.Kind == idem.ResponseJSONObject ||
		c.Format.Kind == idem.ResponseJSONSchema && c.Format.Schema.String() == format.Schema.String())
	if c.Param != "" && !narrows {
		f.Refuse(name, "and %s both constrain the answer; send one of them", c.Param)
	}
	c.Format, c.Param = format, f.path+name
}
