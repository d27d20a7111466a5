package server

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

// growth is a kind of request at any size. usual is the size that a large agent sends.
type growth struct {
	name   string
	usual  int
	fields func(n int) string
}

func growths() []growth {
	const (
		schema = `{"type": "object", "required": ["path"], "additionalProperties": false, "properties": {"mode": {"enum": ["a", "b"]},
			"path": {"type": "string", "description": "The file to read"}, "line": {"type": "integer", "minimum": 1}}}`
		turns = `{"role": "assistant", "tool_calls": [{"id": "#", "function": {"name": "f", "arguments": "{\"path\": \"#\"}"}}]},
			{"role": "tool", "tool_call_id": "#", "content": "func main() { fmt.Println(#) }"}`
	)
	text := func(piece string) func(int) string {
		return func(n int) string {
			return `"messages": [{"role": "user", "content": "` + strings.Repeat(piece, n/len(piece)) + `"}]`
		}
	}
	tools := func(fields string) func(int) string {
		return func(n int) string { return hello + `, "tools": ` + many(n, `{"function": {"name": "f#", `+fields+`}}`) }
	}
	return []growth{
		{"words", 1 << 20, text("The quick brown fox, it jumps. ")},
		{"one letter", 1 << 20, text("a")},
		{"spaces", 1 << 20, text(" ")},
		{"messages", 1000, func(n int) string { return `"messages": [{"role": "user", "content": "a"},` + many(n/2, turns)[1:] }},
		{"tools", 100, tools(`"parameters": ` + schema)},
		{"strict tools", 100, tools(`"strict": true, "parameters": ` + schema)},
		{"costly tools", 2, tools(`"strict": true, "parameters": {"properties": {"a": {"pattern": "a[ab]{10}$"}}}`)},
		{"schema", 50, func(n int) string {
			properties := strings.Trim(many(n, `"p#": `+schema), "[]")
			return hello + `, "response_format": {"type": "json_schema", "json_schema": {"strict": true, "schema": {"properties": {` + properties + `}}}}`
		}},
		{"values", 50_000, func(n int) string { return hello + `, "chat_template_kwargs": {"a": ` + many(n, "0") + "}" }},
	}
}

// prepare has the server do all that precedes the engine.
func (s *site) prepare(body string) {
	if w := s.post("/apply-template", strings.NewReader(body)); w.Code != http.StatusOK {
		s.t.Fatal(w.Body)
	}
}

func TestMemoryGrowsLinearly(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	s.model.WarmGrammars()
	for _, g := range growths() {
		bytes := func(n int) int {
			body := "{" + g.fields(n) + "}"
			return allocated(func() { s.prepare(body) })
		}
		n := max(g.usual/10, 2)
		if small, large := bytes(n), bytes(8*n); large > 12*small {
			t.Errorf("%s: %d took %d bytes, and eight times as many %d", g.name, n, small, large)
		}
	}
}
