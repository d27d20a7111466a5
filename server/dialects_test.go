package server

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

const (
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
)

type fields = map[string]any

// turn is a message in no dialect. An assistant's has at most one call, to the tool "edit".
type turn struct {
	role, text, reasoning, arguments string
	id                               string // of the call or its result; by default "1"
	image                            bool
}

// query is a request in no dialect.
type query struct {
	turns       []turn
	parameters  string // the schema of the tool "edit", if it is offered
	schema      string // of the answer
	strict      bool   // of that tool
	mustCall    bool
	hosted      bool // offers web_search as well
	forceHosted bool
	noThinking  bool
	budget      int
	limit       int
	extra       fields
}

// answer is a reply in no dialect.
type answer struct {
	reasoning, text string
	arguments       []string
	finish          idem.Finish
	prompt, cached  int
	digest          string
}

// wire is a client of one dialect.
type wire struct {
	name, path string
	encode     func(query) fields
	read       func(reply any) answer
	// fold joins a stream into the plain reply's shape, and checks the order of its events.
	fold      func(t testing.TB, events []any) any
	heartbeat string // what marks a keep-alive
	argument  string // the path to an event's piece of arguments
}

var wires = []wire{
	{"chat", chatPath, encodeChat, readChat, foldChat, `"delta":{}`, "choices.0.delta.tool_calls.0.function.arguments"},
	{"responses", responsesPath, encodeResponses, readResponses, foldResponses, `"type":"response.in_progress"`, "delta"},
	{"messages", messagesPath, encodeMessages, readMessages, foldMessages, `"type":"ping"`, "delta.partial_json"},
}

// client is a wire and the site that it calls.
type client struct {
	*site
	wire
}

// newXMLSite has a template like Qwen3.5's: it opens the reasoning, and refuses a late system message.
func newXMLSite(t *testing.T, load idem.Options) *site {
	template, err := os.ReadFile("../internal/text/chat/testdata/xml.jinja")
	if err != nil {
		t.Fatal(err)
	}
	load.ChatTemplate = string(template)
	return newSite(t, Options{}, load)
}

func eachDialect(t *testing.T, load idem.Options, test func(*testing.T, client)) {
	for _, w := range wires {
		t.Run(w.name, func(t *testing.T) { test(t, client{newXMLSite(t, load), w}) })
	}
}

func asJSON(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func (w wire) body(q query, stream bool) string {
	if q.turns == nil {
		q.turns = []turn{{role: "user", text: "hello"}}
	}
	body := w.encode(q)
	maps.Copy(body, fields{"stream": stream, "seed": 1, "logits_digest": true, "a_field_of_the_future": true})
	maps.Copy(body, q.extra)
	return asJSON(body)
}

// run has the model write script, or what it likes if that is empty.
func (c client) run(q query, script string) answer {
	c.t.Helper()
	return c.read(c.ask(saying(c.path, script), c.body(q, false)))
}

// events returns a stream's events, each of which must be named after its type if it has one.
func (s *site) events(path, body string) (events []any) {
	s.t.Helper()
	r := s.send(path, body)
	if r.header.Get("Content-Type") != "text/event-stream" {
		s.t.Fatalf("not a stream: %s", r.body)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(r.body, "\n\n"), "\n\n") {
		name, data, _ := strings.Cut(event, "data: ")
		if data == "[DONE]" {
			continue
		}
		events = append(events, parse(s.t, data))
		if kind := textAt(events[len(events)-1], "type"); kind != "" && name != "event: "+kind+"\n" {
			s.t.Errorf("an event of type %s starts %q", kind, name)
		}
	}
	return events
}

// prompt returns the text that a query runs. Only Chat Completions can show it, so equal logits are the
// proof that this dialect runs the same.
func (c client) prompt(q query) string {
	c.t.Helper()
	q.limit = 1
	if c.both(q, "").digest != (client{c.site, wires[0]}).run(q, "").digest {
		c.t.Errorf("%+v has another prompt than in Chat Completions", q)
	}
	return textAt(c.ask("/apply-template", wires[0].body(q, false)), "prompt")
}

func textAt(v any, path string) string {
	text, _ := at(v, path).(string)
	return text
}

func intAt(v any, path string) int {
	number, _ := at(v, path).(float64)
	return int(number)
}

func listAt(v any, path string) []any {
	list, _ := at(v, path).([]any)
	return list
}

func setIf(condition bool, body fields, key string, value any) {
	if condition {
		body[key] = value
	}
}

func encodeChat(q query) fields {
	var messages, tools []any
	for _, t := range q.turns {
		parts := []any{fields{"type": "text", "text": t.text}}
		if t.image {
			parts = append(parts, fields{"type": "image_url", "image_url": fields{"url": "data:,"}})
		}
		m := fields{"role": t.role, "content": parts, "reasoning_content": t.reasoning}
		setIf(t.role == "tool", m, "tool_call_id", cmp.Or(t.id, "1"))
		setIf(t.arguments != "", m, "tool_calls", []any{fields{"id": cmp.Or(t.id, "1"), "function": fields{"name": "edit", "arguments": t.arguments}}})
		messages = append(messages, m)
	}
	if q.hosted {
		tools = append(tools, fields{"type": "web_search"})
	}
	if q.parameters != "" { // in the key order that the other dialects' tools are given
		tools = append(tools, json.RawMessage(`{"type": "function", "function": {"name": "edit", "description": "", "parameters": `+q.parameters+map[bool]string{true: `, "strict": true`}[q.strict]+`}}`))
	}
	body := fields{"messages": messages, "tools": tools, "parallel_tool_calls": !q.mustCall, "max_tokens": cmp.Or(q.limit, 32000)}
	setIf(q.schema != "", body, "response_format", fields{"type": "json_schema", "json_schema": fields{"strict": true, "schema": json.RawMessage(q.schema)}})
	setIf(q.mustCall, body, "tool_choice", "required")
	setIf(q.forceHosted, body, "tool_choice", fields{"type": "web_search"})
	setIf(q.noThinking, body, "reasoning_effort", "none")
	setIf(q.budget > 0, body, "thinking_token_budget", q.budget)
	return body
}

func readChat(reply any) answer {
	a := answer{
		reasoning: textAt(reply, "choices.0.message.reasoning_content"), text: textAt(reply, "choices.0.message.content"),
		finish: idem.Finish(textAt(reply, "choices.0.finish_reason")), digest: textAt(reply, "choices.0.logits_digest"),
		prompt: intAt(reply, "usage.prompt_tokens"), cached: intAt(reply, "usage.prompt_tokens_details.cached_tokens"),
	}
	for _, call := range listAt(reply, "choices.0.message.tool_calls") {
		a.arguments = append(a.arguments, textAt(call, "function.arguments"))
	}
	return a
}

func foldChat(_ testing.TB, events []any) any {
	reply := events[len(events)-1].(fields)
	reply["choices"], reply["object"] = foldChoices(events), "chat.completion"
	if m := at(reply, "choices.0.message").(fields); m["content"] == "" && m["tool_calls"] != nil {
		m["content"] = nil
	}
	return reply
}
