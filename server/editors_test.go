package server

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// newCoderSite serves the tiny hybrid model with five of its tokens renamed, so that it fills in the middle.
func newCoderSite(t *testing.T) *site {
	dir := t.TempDir()
	path := filepath.Join(dir, "tokenizer.json")
	if err := os.CopyFS(dir, os.DirFS(modeltest.Qwen35.Folder())); err != nil {
		t.Fatal(err)
	}
	vocabulary, _ := os.ReadFile(path)
	renamed := strings.NewReplacer("<think>", "<|fim_prefix|>", "</think>", "<|fim_suffix|>", "<tool_call>", "<|fim_middle|>",
		"</tool_call>", "<|file_sep|>", "<|im_start|>", "<|repo_name|>").Replace(string(vocabulary))
	if err := os.WriteFile(path, []byte(renamed), 0o600); err != nil {
		t.Fatal(err)
	}
	model, err := idem.Load(t.Context(), dir, idem.Options{Threads: 1, CacheDisk: -1, Context: 4096, Memory: 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = model.Close() })
	s := newLoadingSite(t, Options{}, idem.Options{})
	s.SetModel(model)
	return s
}

func TestInfillHasLlamaServersLayout(t *testing.T) {
	s := newCoderSite(t)
	expect(t, s.ask("/infill", `{"input_prefix": "a = ", "prompt": "f(", "input_suffix": ")\n", "n_predict": 1,
		"input_extra": [{"filename": "b.py", "text": "one\n"}, {"text": "two"}]}`), map[string]any{
		"prompt": "<|repo_name|>myproject\n<|file_sep|>b.py\none\n<|file_sep|>tmp\ntwo<|file_sep|>filename\n" +
			"<|fim_prefix|>a = f(<|fim_suffix|>)\n<|fim_middle|>",
		"stop": true, "truncated": false,
	})
	long := s.ask("/infill", fmt.Sprintf(`{"input_prefix": %q, "input_suffix": %q, "prompt": "#", "n_predict": 1}`,
		"start"+strings.Repeat("1", 1536), strings.Repeat("2", 509)+"end"))
	if want := "<|fim_prefix|>" + strings.Repeat("1", 1536) + "#<|fim_suffix|>" + strings.Repeat("2", 509) + "<|fim_middle|>"; at(long, "truncated") != true ||
		!strings.HasSuffix(at(long, "prompt").(string), want) {
		t.Errorf("long texts gave %v", at(long, "prompt"))
	}

	ids := func(prompt string) []any {
		return at(s.ask(completionPath, `{"prompt": "`+prompt+`", "suffix": "2", "max_tokens": 1, "return_token_ids": true}`), "prompt_token_ids").([]any)
	}
	plain := ids("1")
	if want := at(s.ask("/tokenize", `{"content": "<|fim_prefix|>1<|fim_suffix|>2<|fim_middle|>"}`), "tokens"); !reflect.DeepEqual(plain, want) {
		t.Errorf("suffix gave %v, not %v", plain, want)
	}
	if spelled := ids("<|fim_middle|>"); len(spelled) <= len(plain) {
		t.Errorf("a marker in the text became a token: %v", spelled)
	}
	expect(t, s.ask("/api/generate", `{"prompt": "1", "suffix": "2", "stream": false, "options": {"num_predict": 1}}`),
		map[string]any{"prompt_eval_count": len(plain)})
}

func TestAKeystrokeComputesLittleMoreThanTheSuffix(t *testing.T) {
	s := newCoderSite(t)
	for i, typed := range []string{"1", "12", "123", "1234"} {
		reply := s.ask("/infill", fmt.Sprintf(`{"input_prefix": %q, "prompt": %q, "input_suffix": "567", "n_predict": 4, "n_indent": 0, "top_k": 40,
			"samplers": ["top_k", "top_p", "infill"], "t_max_predict_ms": 250, "response_fields": ["content", "timings/prompt_n"]}`,
			strings.Repeat("x = 1\n", 40), typed))
		// The token before the key, the key, two markers and the suffix.
		if computed := reply.(map[string]any)["timings/prompt_n"].(float64); i > 0 && computed > 7 || len(reply.(map[string]any)) != 2 {
			t.Errorf("typing %q gave %v", typed, reply)
		}
	}
}

func TestInfillEndsAtALineThatIsIndentedLess(t *testing.T) {
	s := newCoderSite(t)
	const body = `{"input_prefix": "", "input_suffix": "", "n_indent": 2, "n_predict": 50, "guided_choice": ["a\n  b\n c and much more"]}`
	reply := s.ask("/infill", body)
	if at(reply, "content") != "a\n  b\n " || at(reply, "tokens_predicted").(float64) > 8 {
		t.Errorf("got %v", reply)
	}
}

func TestEchoWithLogprobs(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	first := s.ask(completionPath, `{"prompt": [5], "max_tokens": 2, "logprobs": 1, "ignore_eos": true, "return_token_ids": true, "seed": 1}`)
	body := fmt.Sprintf(`{"prompt": [5, %v], "echo": true, "logprobs": 1, "ignore_eos": true, "return_token_ids": true, "seed": 1, "max_tokens": `,
		at(first, "choices.0.token_ids.0"))
	expect(t, s.ask(completionPath, body+"1}"), map[string]any{
		"choices.0.logprobs.token_logprobs.0": nil, "choices.0.logprobs.top_logprobs.0": nil,
		"choices.0.logprobs.token_logprobs.1": at(first, "choices.0.logprobs.token_logprobs.0").(float64),
		"choices.0.logprobs.token_logprobs.2": at(first, "choices.0.logprobs.token_logprobs.1").(float64),
		"choices.0.token_ids.0":               at(first, "choices.0.token_ids.1"), "choices.0.token_ids.1": nil,
	})
	expect(t, s.ask(completionPath, body+"0}"), map[string]any{
		"choices.0.logprobs.token_logprobs.1": at(first, "choices.0.logprobs.token_logprobs.0"), "choices.0.logprobs.tokens.2": nil,
		"usage.completion_tokens": 0,
	})
}

func TestOllamaAsksWhatChatCompletionsDoes(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	const tools = `"tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {"x": {"type": "integer"}}}}}]`
	want := s.ask(chatPath, `{"messages": [{"role": "user", "content": "a"},
		{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{\"x\":1}"}}]},
		{"role": "tool", "tool_call_id": "1", "content": "b"}], `+tools+`, "seed": 4, "temperature": 2, "max_tokens": 6, "logits_digest": true}`)
	expect(t, s.ask("/api/chat", `{"model": "any", "messages": [{"role": "user", "content": "a"},
		{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}, {"role": "tool", "tool_name": "f", "content": "b"}], `+
		tools+`, "options": {"seed": 4, "temperature": 2, "num_predict": 6, "num_ctx": 9}, "logits_digest": true, "stream": false}`),
		map[string]any{"logits_digest": at(want, "choices.0.logits_digest").(string), "done": true, "eval_count": at(want, "usage.completion_tokens")})

	stream := s.send(saying("/api/chat", "<think>\nhm\n</think>\n\nOK\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 7}}\n</tool_call>"), `{`+hello+`, `+tools+`}`)
	var text, thinking string
	var x, last any
	for line := range strings.Lines(stream.body) {
		last = parse(t, line)
		reasoning, _ := at(last, "message.thinking").(string)
		text, thinking = text+at(last, "message.content").(string), thinking+reasoning
		if argument := at(last, "message.tool_calls.0.function.arguments.x"); argument != nil {
			x = argument
		}
	}
	if text != "OK" || thinking != "hm" || x != 7.0 || at(last, "done_reason") != "stop" || stream.header.Get("Content-Type") != "application/x-ndjson" {
		t.Errorf("got %s", stream.body)
	}
	expect(t, s.ask("/api/generate", `{"model": "any"}`), map[string]any{"done_reason": "load", "response": ""})
	for _, body := range []string{`{"prompt": "a", "context": [1]}`, `{"prompt": "a", "options": {"mirostat": 2}}`, `{"prompt": "a", "format": 1}`} {
		r := s.send("/api/generate", body)
		if _, isText := at(parse(t, r.body), "error").(string); r.status != 400 || !isText {
			t.Errorf("%s gave %+v", body, r)
		}
	}
}

func TestWhatClientsProbeFor(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Context: 512, Parallel: 3})
	info := s.model.Info()
	expect(t, s.ask("/props", ""), map[string]any{"default_generation_settings.n_ctx": 512, "total_slots": 3, "model_path": info.Name})
	expect(t, s.ask("/api/tags", ""), map[string]any{"models.0.name": info.Name, "models.0.digest": info.Fingerprint})
	expect(t, s.ask("/api/ps", ""), map[string]any{"models.0.context_length": 512})
	shown := s.ask("/api/show", `{"model": "any"}`)
	if got := fmt.Sprint(at(shown, "capabilities")); got != "[completion thinking tools]" ||
		at(shown, "model_info").(map[string]any)[info.Family+".context_length"] != 512.0 {
		t.Errorf("got %v", shown)
	}
	earlier := at(s.ask("/v1/responses", `{"input": "a", "max_output_tokens": 2}`), "id")
	body := fmt.Sprintf(`{"input": "b", "previous_response_id": %q, "max_output_tokens": 1}`, earlier)
	expect(t, s.ask("/v1/responses/input_tokens", body), map[string]any{"input_tokens": at(s.ask("/v1/responses", body), "usage.input_tokens").(float64)})
	s.send("/api/pull?key=secret", "{}")
	if log := s.awaitLog("path=/api/pull"); strings.Contains(log, "secret") {
		t.Errorf("the log has a query: %s", log)
	}
}
