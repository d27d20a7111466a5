package server

import (
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

func encodeResponses(q query) fields {
	var input, tools []any
	for _, t := range q.turns {
		parts := []any{fields{"type": "input_text", "text": t.text}}
		if t.image {
			parts = append(parts, fields{"type": "input_image", "image_url": "data:,"})
		}
		if t.reasoning != "" {
			input = append(input, fields{"type": "reasoning", "summary": []any{}, "content": []any{fields{"type": "reasoning_text", "text": t.reasoning}}})
		}
		if t.role == "tool" {
			input = append(input, fields{"type": "function_call_output", "call_id": cmp.Or(t.id, "1"), "output": parts})
		} else if t.text != "" {
			input = append(input, fields{"role": t.role, "content": parts})
		}
		if t.arguments != "" {
			input = append(input, fields{"type": "function_call", "call_id": cmp.Or(t.id, "1"), "name": "edit", "arguments": t.arguments})
		}
	}
	if q.hosted {
		tools = append(tools, fields{"type": "web_search"})
	}
	if q.parameters != "" {
		tools = append(tools, fields{"type": "function", "name": "edit", "parameters": json.RawMessage(q.parameters), "strict": q.strict})
	}
	body := fields{"input": input, "tools": tools, "parallel_tool_calls": !q.mustCall, "max_output_tokens": cmp.Or(q.limit, 32000)}
	setIf(q.schema != "", body, "text", fields{"format": fields{"type": "json_schema", "strict": true, "schema": json.RawMessage(q.schema)}})
	setIf(q.mustCall, body, "tool_choice", "required")
	setIf(q.forceHosted, body, "tool_choice", fields{"type": "web_search"})
	setIf(q.noThinking, body, "reasoning", fields{"effort": "none"})
	setIf(q.budget > 0, body, "thinking_token_budget", q.budget)
	return body
}

func readResponses(reply any) answer {
	a := answer{
		digest: textAt(reply, "logits_digest"),
		prompt: intAt(reply, "usage.input_tokens"), cached: intAt(reply, "usage.input_tokens_details.cached_tokens"),
	}
	for _, item := range listAt(reply, "output") {
		switch at(item, "type") {
		case "reasoning":
			a.reasoning += textAt(item, "content.0.text")
		case "message":
			a.text += textAt(item, "content.0.text")
		case "function_call":
			a.arguments = append(a.arguments, textAt(item, "arguments"))
		}
	}
	switch status := at(reply, "status"); {
	case status == "incomplete" && at(reply, "incomplete_details.reason") == "max_output_tokens":
		a.finish = idem.FinishLength
	case status == "completed" && a.arguments != nil:
		a.finish = idem.FinishToolCalls
	case status == "completed":
		a.finish = idem.FinishStop
	}
	return a
}

// foldResponses builds each item from its deltas. Every later copy of it must agree.
func foldResponses(t testing.TB, events []any) any {
	t.Helper()
	output := []any{}
	var item, holder fields // holder has the text that grows
	var key string
	for i, event := range events {
		kind := textAt(event, "type")
		agree := func(path string, want any) {
			if got := at(event, path); !reflect.DeepEqual(got, want) {
				t.Fatalf("event %d, %s: %s is %v, want %v", i, kind, path, got, want)
			}
		}
		agree("sequence_number", float64(i))
		if (i == 0) != (kind == "response.created") {
			t.Fatalf("event %d is %s", i, kind)
		}
		if at(event, "response") != nil {
			agree("response.output", output)
			continue
		}
		agree("output_index", float64(len(output)))
		if !strings.HasPrefix(kind, "response.output_item.") {
			agree("item_id", item["id"])
		}
		switch {
		case kind == "response.output_item.added":
			item = at(event, "item").(fields)
			holder, key = item, map[any]string{"function_call": "arguments", "custom_tool_call": "input"}[item["type"]]
		case kind == "response.content_part.added":
			holder, key = at(event, "part").(fields), "text"
			item["content"] = append(item["content"].([]any), holder)
		case strings.HasSuffix(kind, ".delta"):
			holder[key] = holder[key].(string) + textAt(event, "delta")
		case kind == "response.content_part.done":
			agree("part", holder)
		case kind == "response.output_item.done":
			item["status"] = at(event, "item.status")
			agree("item", item)
			output, item = append(output, item), nil
		default:
			agree(key, holder[key])
		}
	}
	last := events[len(events)-1]
	if at(last, "type") != "response."+textAt(last, "response.status") || item != nil {
		t.Fatalf("the stream ends with %v", last)
	}
	return at(last, "response")
}

func TestNamespacedAndCustomTools(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	const tools = `"tools": [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "files", "description": "Files.", "tools": [
		{"type": "function", "name": "edit", "parameters": ` + textParameter + `}, {"type": "custom", "name": "patch"}]}]`
	const patch = "*** \"a\" \\n\n  b\n"
	script := thought + xmlCall("files__edit", "text", "x") + xmlCall("files__patch", "input", patch) + xmlCall("patch", "input", "c")
	first := foldResponses(t, s.events(saying(responsesPath, script), `{"input": "hello", "stream": true, `+tools+`}`))
	expect(t, first, fields{
		"output.1.type": "function_call", "output.1.name": "edit", "output.1.namespace": "files",
		"output.2.type": "custom_tool_call", "output.2.name": "patch", "output.2.namespace": "files", "output.2.input": patch,
		"output.3.name": "patch", "output.3.namespace": nil, "output.3.input": "c", "output.3.status": "completed",
	})

	// Sent back as they came, the items are rendered as they were written.
	input := append([]any{fields{"role": "user", "content": "hello"}}, listAt(first, "output")...)
	input = append(input, fields{"type": "custom_tool_call_output", "call_id": at(first, "output.2.call_id"), "output": "ok"})
	second := s.ask(responsesPath, `{"max_output_tokens": 1, "input": `+asJSON(input)+`, `+tools+`}`)
	if cached, before := intAt(second, "timings.cache_n"), intAt(first, "usage.total_tokens"); cached < before-1 {
		t.Errorf("%d of %d tokens were cached", cached, before)
	}

	for choice, namespace := range map[string]any{
		`{"type": "custom", "name": "patch"}`:                                                            nil,
		`{"type": "custom", "name": "patch", "namespace": "files"}`:                                      "files",
		`{"type": "function", "name": "edit"}`:                                                           "files",
		`{"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "edit"}]}`: "files",
	} {
		forced := s.ask(responsesPath, `{"input": "a", "seed": 1, "max_output_tokens": 60, "reasoning": {"effort": "none"}, "tool_choice": `+choice+`, `+tools+`}`)
		name := at(parse(t, strings.Replace(choice, `"tools": [{"type": "function", "name": "edit"}]`, `"name": "edit"`, 1)), "name")
		expect(t, forced, fields{"output.0.name": name, "output.0.namespace": namespace})
	}
}

func TestPreviousResponse(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	const tool = `"tools": [{"type": "function", "name": "edit", "parameters": ` + textParameter + `}]`
	script := saying(responsesPath, thought+"On it."+xmlCall("edit", "text", "x"))
	start := `{"instructions": "Old.", "input": "hello", ` + tool
	first := foldResponses(t, s.events(script, start+`, "stream": true}`))
	expect(t, first, fields{"usage.output_tokens_details.reasoning_tokens": len(s.model.Tokenize("Hm.", false)), "instructions": "Old."})

	digest := func(input []any, previous any) string {
		input = append(input, fields{"type": "function_call_output", "call_id": at(first, "output.2.call_id"), "output": "ok"})
		return textAt(s.ask(responsesPath, `{"instructions": "New.", "max_output_tokens": 1, "logits_digest": true, `+tool+
			`, "input": `+asJSON(input)+`, "previous_response_id": `+asJSON(previous)+`}`), "logits_digest")
	}
	question := fields{"role": "user", "content": "hello"}
	spelled, referred := append([]any{question}, listAt(first, "output")...), []any{question, fields{"type": "web_search_call"}}
	for _, item := range listAt(first, "output") {
		referred = append(referred, fields{"type": "item_reference", "id": at(item, "id")})
	}
	if want := digest(spelled, nil); digest(nil, at(first, "id")) != want || digest(referred, nil) != want || digest([]any{question}, nil) == want {
		t.Error("a stored response is not the same as its items")
	}

	unstored := s.ask(script, start+`, "store": false}`)
	for body, code := range map[string]string{
		`{"input": "a", "previous_response_id": "resp_unknown"}`:                     "previous_response_not_found",
		`{"input": "a", "previous_response_id": ` + asJSON(at(unstored, "id")) + `}`: "previous_response_not_found",
		`{"input": [{"id": ` + asJSON(textAt(first, "output.2.id")+"0") + `}]}`:      "item_not_found",
	} {
		if r := s.send(responsesPath, body); r.status != http.StatusNotFound || at(parse(t, r.body), "error.code") != code {
			t.Errorf("%s gave %+v", body, r)
		}
	}
}

func TestResponsesRefusals(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	for body, param := range map[string]string{
		`{}`:                                       "input",
		`{"input": 7}`:                             "input",
		`{"input": [{"role": "robot"}]}`:           "input[0]",
		`{"input": [{"type": "compaction"}]}`:      "input[0]",
		`{"input": "a", "instructions": 1}`:        "instructions",
		`{"input": "a", "max_output_tokens": 0}`:   "max_output_tokens",
		`{"input": "a", "background": true}`:       "background",
		`{"input": "a", "conversation": "c"}`:      "conversation",
		`{"input": "a", "top_logprobs": 2}`:        "top_logprobs",
		`{"input": "a", "tools": [{}]}`:            "tools",
		`{"input": "a", "text": {"format": "js"}}`: "text.format",
		`{"input": "a", "text": {"format": {"type": "json_schema", "strict": true, "schema": {"not": {"type": "string"}}}}}`: "text.format",
	} {
		if r := s.send(responsesPath, body); r.status != http.StatusBadRequest || at(parse(t, r.body), "error.param") != param {
			t.Errorf("%s gave %d %s", body, r.status, r.body)
		}
	}
}
