package server

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

func encodeMessages(q query) fields {
	body := fields{"max_tokens": cmp.Or(q.limit, 32000)}
	var messages, tools []any
	for i, t := range q.turns {
		role, blocks := strings.Replace(t.role, "developer", "system", 1), []any{fields{"type": "text", "text": t.text}}
		if t.image {
			blocks = append(blocks, fields{"type": "image", "source": fields{"type": "base64", "data": ""}})
		}
		if t.reasoning != "" {
			blocks = append([]any{fields{"type": "thinking", "thinking": t.reasoning, "signature": "anything"}}, blocks...)
		}
		if t.arguments != "" {
			var input any = t.arguments
			if json.Valid([]byte(t.arguments)) {
				input = json.RawMessage(t.arguments)
			}
			blocks = append(blocks, fields{"type": "tool_use", "id": cmp.Or(t.id, "1"), "name": "edit", "input": input})
		}
		if role == "tool" {
			role, blocks = "user", []any{fields{"type": "tool_result", "tool_use_id": cmp.Or(t.id, "1"), "content": blocks}}
		}
		if i == 0 && role == "system" {
			body["system"] = blocks
		} else {
			messages = append(messages, fields{"role": role, "content": blocks})
		}
	}
	if q.hosted {
		tools = append(tools, fields{"type": "web_search_20250305", "name": "web_search"})
	}
	if q.parameters != "" {
		tools = append(tools, fields{"name": "edit", "input_schema": json.RawMessage(q.parameters), "strict": q.strict})
	}
	body["messages"], body["tools"] = messages, tools
	setIf(q.schema != "", body, "output_config", fields{"format": fields{"type": "json_schema", "schema": json.RawMessage(q.schema)}})
	setIf(q.mustCall, body, "tool_choice", fields{"type": "any", "disable_parallel_tool_use": true})
	setIf(q.forceHosted, body, "tool_choice", fields{"type": "tool", "name": "web_search"})
	setIf(q.noThinking, body, "thinking", fields{"type": "disabled"})
	setIf(q.budget > 0, body, "thinking", fields{"type": "enabled", "budget_tokens": q.budget})
	return body
}

func readMessages(reply any) answer {
	finishes := map[any]idem.Finish{
		"end_turn": idem.FinishStop, "stop_sequence": idem.FinishStop, "tool_use": idem.FinishToolCalls,
		"max_tokens": idem.FinishLength, "model_context_window_exceeded": idem.FinishLength,
	}
	a := answer{finish: finishes[at(reply, "stop_reason")], digest: textAt(reply, "logits_digest"), cached: intAt(reply, "usage.cache_read_input_tokens")}
	a.prompt = a.cached + intAt(reply, "usage.input_tokens") + intAt(reply, "usage.cache_creation_input_tokens")
	for _, block := range listAt(reply, "content") {
		a.reasoning += textAt(block, "thinking")
		a.text += textAt(block, "text")
		if input := at(block, "input"); input != nil {
			a.arguments = append(a.arguments, asJSON(input))
		}
	}
	return a
}

func foldMessages(t testing.TB, events []any) any {
	t.Helper()
	if at(events[0], "type") != "message_start" || at(events[len(events)-1], "type") != "message_stop" {
		t.Fatalf("the stream runs from %v to %v", events[0], events[len(events)-1])
	}
	message := at(events[0], "message").(fields)
	var block fields
	var arguments string
	for _, event := range events[1:] {
		kind, content := textAt(event, "type"), message["content"].([]any)
		if strings.HasPrefix(kind, "content_block") && (intAt(event, "index") != len(content) || (block == nil) != (kind == "content_block_start")) {
			t.Fatalf("%v is out of place", event)
		}
		switch kind {
		case "content_block_start":
			block, arguments = at(event, "content_block").(fields), ""
		case "content_block_delta":
			if key := strings.TrimSuffix(textAt(event, "delta.type"), "_delta"); key == "input_json" {
				arguments += textAt(event, "delta.partial_json")
			} else {
				block[key] = block[key].(string) + textAt(event, "delta."+key)
			}
		case "content_block_stop":
			var input any
			if json.Unmarshal([]byte(arguments), &input) == nil {
				block["input"] = input
			}
			message["content"], block = append(content, block), nil
		case "message_delta":
			for _, key := range []string{"delta.stop_reason", "delta.stop_sequence", "usage", "seed", "system_fingerprint", "timings", "logits_digest"} {
				message[strings.TrimPrefix(key, "delta.")] = at(event, key)
			}
		}
	}
	return message
}

func TestMessagesPrefillAndStops(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	const prefilled = `"messages": [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "The answer is"}]`
	reply := s.ask(saying(messagesPath, " 42; or not")+"&beta=true", `{"stop_sequences": [";"], "logits_digest": true, `+prefilled+`}`)
	expect(t, reply, fields{"content.0.text": " 42", "content.1": nil, "stop_reason": "stop_sequence", "stop_sequence": ";"})
	prompt := textAt(s.ask("/apply-template", `{"continue_final_message": true, `+prefilled+`}`), "prompt")
	count := intAt(s.ask(messagesPath+"/count_tokens?beta=true", `{`+prefilled+`}`), "input_tokens")
	if !strings.HasSuffix(prompt, "The answer is") || count != len(s.model.Tokenize(prompt, false)) || count != readMessages(reply).prompt {
		t.Errorf("%d tokens were counted and %d run, for %q", count, readMessages(reply).prompt, prompt)
	}
}

func TestMessagesBlocks(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	reply := s.ask(saying(messagesPath, thought+"Hi."), `{"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}, `+hello+`}`)
	if at(reply, "content.0.thinking") != "Hm." || textAt(reply, "content.0.signature") == "" {
		t.Errorf("got %v", reply)
	}

	const start = `{"max_tokens": 1, "logits_digest": true, "messages": [{"role": "user", "content": `
	got := s.ask(messagesPath, start+`[{"type": "document", "source": {"type": "text", "data": "hello"}}]},
		{"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, {"type": "server_tool_use"},
			{"type": "web_search_tool_result"}, {"type": "tool_use", "id": "1", "name": "f", "input": {"z": 1.0, "a": 2}}]},
		{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": "no"},
			{"type": "document", "source": {"type": "base64"}}, {"type": "text", "text": "go on"}]}]}`)
	want := s.ask(chatPath, start+`"hello"},
		{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{\"z\": 1.0, \"a\": 2}"}}]},
		{"role": "tool", "content": "[the tool failed]\nno\n[document left out: this model reads text only]"},
		{"role": "user", "content": "go on"}]}`)
	expect(t, got, fields{"logits_digest": at(want, "choices.0.logits_digest")})
}

func TestDeferredToolsAreDefinedWhereTheyAreFound(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	const (
		start    = `{"tools": [{"name": "search"}`
		deferred = `, {"name": "edit", "defer_loading": true, "input_schema": ` + textParameter + `}`
		found    = `], "messages": [{"role": "user", "content": "hello"}, {"role": "assistant", "content": [{"type": "tool_use", "name": "search"}]},
			{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "edit"}]}]}]}`
	)
	first := readMessages(s.ask(saying(messagesPath, thought), start+`], `+hello+`}`))
	second := readMessages(s.ask(saying(messagesPath, thought+xmlCall("edit", "text", "7")), start+deferred+found))
	if second.cached < first.prompt*9/10 || second.finish != idem.FinishToolCalls {
		t.Errorf("got %+v and then %+v", first, second)
	}
	count := func(body string) int { return intAt(s.ask(messagesPath+"/count_tokens", body), "input_tokens") }
	schema := len(s.model.Tokenize(textParameter, false))
	if count(start+deferred+found) < count(start+found)+schema {
		t.Error("the tool that was found is not defined")
	}
	if count(start+deferred+`, {"type": "tool_search_tool_regex_20251119"}], `+hello+`}`) < first.prompt+schema {
		t.Error("a tool that only a hosted search could find is not listed")
	}
}

func TestMessagesErrors(t *testing.T) {
	s := newSite(t, Options{APIKey: "k"}, idem.Options{})
	expect(t, parse(t, s.send(messagesPath, `{`+hello+`}`).body), fields{"type": "error", "error.type": "authentication_error"})
	for body, words := range map[string]string{
		`{`:                                             "not valid JSON",
		`{"messages": []}`:                              "at least one message",
		`{"messages": [{"role": "tool"}]}`:              "messages[0].role",
		`{"messages": [{"role": "user"}]}`:              "messages[0].content",
		`{"system": 1, ` + hello + `}`:                  "system must be",
		`{"max_tokens": "1", ` + hello + `}`:            "max_tokens must be an integer",
		`{"tools": [{}], ` + hello + `}`:                "tools[0].name",
		`{"thinking": {"type": "hard"}, ` + hello + `}`: "thinking.type",
		`{"tool_choice": {"type": "tool", "name": "f"}, ` + hello + `}`:                                 "not among the tools",
		`{"messages": [{"role": "user", "content": [{"type": "tool_use", "name": "f", "input": {}}]}]}`: "messages[0].content[0].type",
	} {
		r := s.send(messagesPath, body, "x-api-key", "k")
		if failure := parse(t, r.body); r.status != http.StatusBadRequest || at(failure, "error.type") != "invalid_request_error" ||
			!strings.Contains(textAt(failure, "error.message"), words) {
			t.Errorf("%s gave %d %s", body, r.status, r.body)
		}
	}
}
