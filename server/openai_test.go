package server

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

const (
	editTool = `"tools": [{"type": "web_search"}, {"type": "function", "function": {"name": "edit", "parameters":
		{"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}}}]`
	twoCalls = "<think>\nI should edit.\n</think>\n\nOn it.\n" +
		"<tool_call>\n" + `{"name": "edit", "arguments": {"text": " a </tool_call> é "}}` + "\n</tool_call>\n" +
		"<tool_call>\n" + `{"name": "edit", "arguments": {"text": "b"}}` + "\n</tool_call>"
)

// merge adds a chunk's value to a reply's, as clients do: strings and lists grow, and items with an index meet.
func merge(into, next any) any {
	switch next := next.(type) {
	case nil:
		return into
	case string:
		before, _ := into.(string)
		return before + next
	case map[string]any:
		object, ok := into.(map[string]any)
		if !ok {
			object = map[string]any{}
		}
		for key, value := range next {
			object[key] = merge(object[key], value)
		}
		return object
	case []any:
		list, ok := into.([]any)
		if !ok {
			list = []any{}
		}
		for _, item := range next {
			if index, ok := at(item, "index").(float64); ok {
				list = append(list, make([]any, max(int(index)+1-len(list), 0))...)
				list[int(index)] = merge(list[int(index)], item)
			} else {
				list = append(list, item)
			}
		}
		return list
	}
	return next
}

func foldChoices(chunks []any) any {
	var choices any
	for _, chunk := range chunks {
		choices = merge(choices, at(chunk, "choices"))
	}
	for _, c := range choices.([]any) {
		if choice := c.(map[string]any); choice["delta"] != nil {
			calls, _ := at(choice, "delta.tool_calls").([]any)
			for _, call := range calls {
				delete(call.(map[string]any), "index")
			}
			choice["message"] = choice["delta"]
			delete(choice, "delta")
		}
	}
	return choices
}

func TestFoldedStreamEqualsPlainReply(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	const shared = `"seed": 5, "n": 2, "return_token_ids": true, "logits_digest": true, "cache_prompt": false, "temperature": 1.5`
	for name, c := range map[string]struct{ path, fields string }{
		"completion": {completionPath, `"prompt": "abc", "max_tokens": 40, "logprobs": 3`},
		"echo":       {completionPath, `"prompt": [[5, 6, 7]], "echo": true, "stop": "e"`},
		"prompts":    {completionPath, `"prompt": ["abc", [5, 6], "d"], "echo": true, "max_tokens": 90`},
		"chat":       {chatPath, hello + `, "max_tokens": 40, "logprobs": true, "top_logprobs": 2`},
		"calls":      {saying(chatPath, twoCalls), hello + `, "logprobs": true, ` + editTool},
	} {
		for _, includeUsage := range []bool{false, true} {
			plain := s.ask(c.path, fmt.Sprintf(`{%s, %s}`, shared, c.fields))
			chunks := s.chunks(c.path, fmt.Sprintf(`{%s, %s, "stream": true, "stream_options": {"include_usage": %t}}`, shared, c.fields, includeUsage))
			if folded := foldChoices(chunks); !reflect.DeepEqual(folded, at(plain, "choices")) {
				t.Errorf("%s: the stream gave\n%v\nand the plain reply\n%v", name, folded, at(plain, "choices"))
			}
			last := chunks[len(chunks)-1]
			for _, field := range []string{"usage", "seed", "system_fingerprint", "timings.predicted_n", "timings.prompt_n"} {
				if got := at(last, field); got == nil || !reflect.DeepEqual(got, at(plain, field)) {
					t.Errorf("%s: the last chunk's %s is %v, want %v", name, field, got, at(plain, field))
				}
			}
			if empty := len(at(last, "choices").([]any)) == 0; empty != includeUsage {
				t.Errorf("%s: include_usage is %t, and the last chunk is %v", name, includeUsage, last)
			}
		}
	}
}

func TestToolLoop(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	first := s.ask(saying(chatPath, twoCalls), `{`+hello+`, `+editTool+`}`)
	expect(t, first, map[string]any{
		"object": "chat.completion", "choices.0.finish_reason": "tool_calls",
		"choices.0.message.reasoning_content": "I should edit.", "choices.0.message.content": "On it.",
		"choices.0.message.tool_calls.0.function.arguments": `{"text": " a </tool_call> é "}`,
		"choices.0.message.tool_calls.1.function.name":      "edit",
	})
	if id := at(first, "choices.0.message.tool_calls.0.id"); id == at(first, "choices.0.message.tool_calls.1.id") {
		t.Errorf("both calls are %v", id)
	}
	s.awaitLog("left out 1 hosted tools")

	history := `{"messages": [{"role": "user", "content": [{"type": "text", "text": "hello"}]},
		{"role": "assistant", "content": null, "reasoning": "I should edit.", "tool_calls":
			[{"id": "1", "type": "function", "function": {"name": "edit", "arguments": "{\"text\": \"broken"}}]},
		{"role": "tool", "tool_call_id": "1", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}], ` + editTool + `}`
	second := s.ask(saying(chatPath, "Done."), history)
	expect(t, second, map[string]any{"choices.0.message.content": "Done.", "choices.0.finish_reason": "stop"})
	if cached, before := at(second, "timings.cache_n").(float64), at(first, "usage.prompt_tokens").(float64); cached < before-1 {
		t.Errorf("the second turn found %v of the first's %v tokens", cached, before)
	}

	limit := len(s.model.Tokenize(twoCalls, false)) - 6
	cut := s.ask(saying(chatPath, twoCalls), fmt.Sprintf(`{%s, %s, "max_tokens": 1, "max_completion_tokens": %d}`, hello, editTool, limit))
	expect(t, cut, map[string]any{"choices.0.finish_reason": "length", "usage.completion_tokens": limit})
}

func TestRequestsConstrainARandomModel(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	const (
		start  = `{"seed": 1, "max_tokens": 400, "thinking_token_budget": 4, ` + hello
		schema = `{"type": "object", "properties": {"pick": {"const": 7}}, "required": ["pick"], "additionalProperties": false}`
	)
	formatted := s.ask(chatPath, start+`, "response_format": {"type": "json_schema", "json_schema": {"strict": true, "schema": `+schema+`}}}`)
	expect(t, parse(t, at(formatted, "choices.0.message.content").(string)), map[string]any{"pick": 7})

	called := s.ask(chatPath, start+`, "parallel_tool_calls": false, "tool_choice": {"type": "function", "function": {"name": "b"}}, "tools": [
		{"type": "function", "function": {"name": "a"}}, {"type": "function", "function": {"name": "b", "parameters": `+schema+`}}]}`)
	expect(t, called, map[string]any{
		"choices.0.finish_reason": "tool_calls", "choices.0.message.content": nil,
		"choices.0.message.tool_calls.0.function.name": "b", "choices.0.message.tool_calls.1": nil,
	})
}

func TestCompletionFields(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	reply := s.ask(completionPath, `{"model": "any", "unknown": [1], "prompt": [9, 8, 7], "logprobs": 20, "temperature": 0, "ignore_eos": true,
		"return_tokens_as_token_ids": true, "return_token_ids": true, "logit_bias": {"42": 100}, "stop": null, "seed": -7}`)
	expect(t, reply, map[string]any{
		"object": "text_completion", "model": "qwen35", "system_fingerprint": s.model.Info().Fingerprint, "seed": -7,
		"usage.prompt_tokens": 3, "usage.completion_tokens": 16, "usage.total_tokens": 19,
		"choices.0.finish_reason": "length", "choices.0.token_ids.15": 42, "choices.0.logprobs.tokens.0": "token_id:42",
		"choices.0.logprobs.top_logprobs.0.token_id:42": at(reply, "choices.0.logprobs.token_logprobs.0"),
	})
	stopped := s.ask(saying(completionPath, "one<|im_start|> two. three"), `{"prompt": "a", "stop": ["."]}`)
	expect(t, stopped, map[string]any{"choices.0.text": "one two", "choices.0.finish_reason": "stop"})
	logprob := at(reply, "choices.0.logprobs.token_logprobs.0").(float64)
	if float64(float32(logprob)) != logprob || math.Exp(logprob) > 0.9 {
		t.Errorf("%v is not a float32 from the row before its bias", logprob)
	}
}

func TestSeveralPromptsGetTheAnswersThatEachWouldAlone(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	const shared = `"n": 2, "logits_digest": true, "return_token_ids": true, "echo": true, "ignore_eos": true, "temperature": 2`
	together := s.ask(completionPath, `{"prompt": ["ab", [7, 8, 9]], `+shared+`}`)
	prompted := 0
	for i, prompt := range []string{`"ab"`, `[7, 8, 9]`} {
		alone := s.ask(completionPath, fmt.Sprintf(`{"prompt": %s, "seed": %.0f, %s}`, prompt, at(together, "seed"), shared))
		prompted += intAt(alone, "usage.prompt_tokens")
		for n, want := range at(alone, "choices").([]any) {
			maps.Copy(want.(map[string]any), fields{"index": float64(2*i + n), "prompt_token_ids": at(alone, "prompt_token_ids")})
			if got := at(together, fmt.Sprint("choices.", 2*i+n)); !reflect.DeepEqual(got, want) {
				t.Errorf("got\n%v\nwant\n%v", got, want)
			}
		}
	}
	expect(t, together, fields{"usage.prompt_tokens": prompted, "usage.completion_tokens": 64, "choices.4": nil})
}

func TestCacheFieldsAndLog(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	for i, step := range []struct {
		fields string
		warm   bool
	}{
		{`"cache_prompt": false`, false}, {`"n": 1`, false}, {`"n": 1`, true}, {`"cache_prompt": false`, false},
		{`"cache_salt": "a"`, false}, {`"cache_salt": "b"`, false}, {`"cache_salt": "a"`, true},
	} {
		reply := s.ask(completionPath, `{"prompt": "a private matter", `+step.fields+`}`)
		cached := at(reply, "usage.prompt_tokens_details.cached_tokens").(float64)
		if (cached > 0) != step.warm || cached+at(reply, "timings.prompt_n").(float64) != at(reply, "usage.prompt_tokens") {
			t.Errorf("step %d: %v and %v", i, at(reply, "usage"), at(reply, "timings"))
		}
	}
	s.send(chatPath, `{"messages": [{"role": "a private matter"}]}`)
	log := s.awaitLog("status=400")
	if !strings.Contains(log, `miss="new prefix"`) || !strings.Contains(log, "computed=") || strings.Contains(log, "private") {
		t.Errorf("the log is\n%s", log)
	}
	metrics := s.send("/metrics", "").body
	for _, line := range []string{`idem_sequences_total{model="qwen35"} 7`, `idem_http_requests_total{route="/v1/chat/completions",status="400"} 1`} {
		if !strings.Contains(metrics, line+"\n") {
			t.Errorf("/metrics lacks %s", line)
		}
	}
}

func TestUtilityRoutes(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Context: 500})
	expect(t, s.ask("/v1/models", ""), map[string]any{"data.0.id": "qwen35", "data.0.max_model_len": 500})
	expect(t, s.ask("/v1/models/any/name", ""), map[string]any{"id": "qwen35"})

	prompt := at(s.ask("/apply-template", `{`+hello+`}`), "prompt").(string)
	tokens := s.send("/tokenize", fmt.Sprintf("\ufeff"+`{"content": %q}`, prompt)).body
	expect(t, s.ask("/detokenize", tokens), map[string]any{"content": prompt})
	ran := s.ask(chatPath, `{`+hello+`, "max_tokens": 1, "return_token_ids": true}`)
	if !reflect.DeepEqual(at(ran, "prompt_token_ids"), at(parse(t, tokens), "tokens")) {
		t.Errorf("the request ran %v, but its template gives %s", at(ran, "prompt_token_ids"), tokens)
	}
	if body := s.send("/tokenize", `{"content": ""}`).body; body != `{"tokens":[]}`+"\n" {
		t.Errorf("no text gave %s", body)
	}
}

func TestRefusals(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Context: 256})
	for _, c := range []struct{ path, body, says string }{
		{chatPath, `{"messages": [`, "not valid JSON"},
		{chatPath, `[]`, "must be a JSON object"},
		{chatPath, `{}`, "at least one message"},
		{chatPath, `{` + hello + `, "temperature": "hot"}`, `"param":"temperature"`},
		{chatPath, `{` + hello + `, "temperature": -1}`, "temperature is -1"},
		{chatPath, `{` + hello + `, "max_tokens": 0}`, `"param":"max_tokens"`},
		{chatPath, `{` + hello + `, "chat_template_kwargs": []}`, `"param":"chat_template_kwargs"`},
		{chatPath, `{` + hello + `, "n": 0}`, `"param":"n"`},
		{chatPath, `{` + hello + `, "logit_bias": {"the": 1}}`, `"param":"logit_bias"`},
		{chatPath, `{` + hello + `, "logit_bias": {"9999": 1}}`, "vocabulary"},
		{chatPath, `{` + hello + `, "tool_choice": {"type": "web_search"}}`, "hosted tools"},
		{chatPath, `{` + hello + `, "response_format": {"type": "xml"}}`, `"param":"response_format"`},
		{chatPath, `{"messages": [{"role": "user", "content": 1}]}`, "messages[0].content"},
		{chatPath, `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, "text only"},
		{completionPath, `{}`, `"param":"prompt"`},
		{completionPath, `{"prompt": ""}`, "empty"},
		{completionPath, `{"prompt": ["a", 1]}`, "prompt[1] must be"},
		{completionPath, `{"prompt": ["a", ""]}`, "empty"},
		{completionPath, `{"prompt": "a", "best_of": 2}`, `"param":"best_of"`},
		{completionPath, "{\"prompt\": \"caf\xe9\"}", "not UTF-8"},
		{completionPath, `{"prompt": [1, 4294967297]}`, "prompt[1]"},
		{completionPath, `{"prompt": [9999]}`, "vocabulary"},
		{completionPath, `{"prompt": "a", "suffix": "b"}`, `"param":"suffix"`},
		{completionPath, `{"stream": true, "prompt": ` + many(256, "1") + `}`, `"code":"context_length_exceeded"`},
		{completionPath, `{"prompt": ` + many(300, "1") + `}`, "maximum context length is 256 tokens"},
		{"/detokenize", `{"tokens": [-1]}`, "vocabulary"},
		{"/tokenize", `{"text": "a"}`, `"param":"content"`},
	} {
		r := s.send(c.path, c.body)
		if r.status != http.StatusBadRequest || !strings.Contains(r.body, c.says) || at(parse(t, r.body), "error.type") != "invalid_request_error" {
			t.Errorf("%.100s: status %d with %.300s, want 400 with %s", c.body, r.status, r.body, c.says)
		}
	}
	for path, status := range map[string]int{"/nowhere": http.StatusNotFound, chatPath: http.StatusMethodNotAllowed} {
		if r := s.send(path, ""); r.status != status || at(parse(t, r.body), "error.message") == nil {
			t.Errorf("GET %s: status %d with %s", path, r.status, r.body)
		}
	}
}

func TestAWrongBaseURLIsExplained(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	for path, explained := range map[string]bool{"/chat/completions": true, "/v1/v1/messages": true, "/v1/moderations": false} {
		if r := s.send(path, "{}"); r.status != http.StatusNotFound || strings.Contains(r.body, "base URL") != explained {
			t.Errorf("%s gave %d %s", path, r.status, r.body)
		}
	}
}
