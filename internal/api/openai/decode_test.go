package openai

import (
	"net/http"
	"reflect"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/apitest"
)

const fullChat = `{
	"messages": [
		{"role": "developer", "content": "Be brief."},
		{"role": "assistant", "reasoning_content": "hm", "content": [{"type": "refusal", "refusal": "No."}],
			"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"b": 1.0, "a": 2}}}]},
		{"role": "tool", "tool_call_id": "c", "content": [{"type": "file"}]}],
	"tool_choice": "required", "parallel_tool_calls": false, "response_format": {"type": "json_object"},
	"reasoning_effort": "low", "thinking_token_budget": 9, "continue_final_message": true,
	"seed": -1, "top_k": 3, "stop": "x", "logit_bias": {"7": -100}, "top_logprobs": 2, "cache_prompt": false, "max_tokens": null
}`

func TestChatDecodes(t *testing.T) {
	request, err := apitest.Decode(Chat{}, fullChat)
	if err != nil {
		t.Fatal(err)
	}
	conversation := &idem.Conversation{
		Messages: []idem.Message{
			{Role: idem.Developer, Content: idem.Text("Be brief.")},
			{
				Role: idem.Assistant, Reasoning: "hm", Content: idem.Text("No."),
				ToolCalls: []idem.ToolCall{{ID: "c", Name: "f", Arguments: `{"b":1.0,"a":2}`}},
			},
			{Role: idem.ToolResult, ToolCallID: "c", Content: []idem.Part{{Media: "document"}}},
		},
		ToolChoice: idem.ToolChoice{Mode: idem.ChoiceRequired}, SingleCall: true, Continue: true,
		Response: idem.ResponseFormat{Kind: idem.ResponseJSONObject},
		Thinking: idem.Thinking{Mode: idem.ThinkingOn, Effort: "low", Budget: 9},
	}
	if !reflect.DeepEqual(request.Conversation, conversation) {
		t.Errorf("got  %+v\nwant %+v", request.Conversation, conversation)
	}
	settings := idem.Settings{
		Choices: 1, TopK: new(3), Stop: []string{"x"}, LogitBias: map[int32]float32{7: -100},
		Logprobs: true, TopLogprobs: 2, NoCache: true,
	}
	if !reflect.DeepEqual(request.Settings, settings) {
		t.Errorf("got  %+v\nwant %+v", request.Settings, settings)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(fullChat)
	f.Add(`{"messages": [{"role": "user"}], "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}]}`)
	f.Add(`{"prompt": [[1, 2]], "logprobs": 1, "n": 2, "stop": ["a"]}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, dialect := range []api.Dialect{Chat{}, Completions{}} {
			request, err := apitest.Decode(dialect, body)
			if err == nil && (request.NewEncoder == nil || request.Settings.Choices < 1) {
				t.Errorf("%T accepted the body as %+v", dialect, request)
			}
			if err != nil && api.AsError(err).Status != http.StatusBadRequest {
				t.Errorf("%T took the body for its own fault: %v", dialect, err)
			}
		}
	})
}
