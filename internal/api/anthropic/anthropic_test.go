package anthropic

import (
	"net/http"
	"testing"

	"github.com/idem-llm/idem/internal/api"
)

func FuzzDecode(f *testing.F) {
	f.Add(`{"system": [{"type": "text", "text": "a"}], "messages": [{"role": "user", "content": "b"},
		{"role": "assistant", "content": [{"type": "thinking", "thinking": "c"}, {"type": "tool_use", "name": "d", "input": {}}]},
		{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "search_result"}]}, {"type": "image"}]}],
		"tools": [{"name": "d", "input_schema": {}}], "tool_choice": {"type": "tool", "name": "d"},
		"thinking": {"type": "enabled", "budget_tokens": 1}, "output_config": {"format": {"type": "json_schema", "schema": {}}}}`)
	f.Add(`{"messages": []}`)
	f.Fuzz(func(t *testing.T, body string) {
		request, err := Messages{}.Decode([]byte(body))
		if err != nil && api.AsError(err).Status != http.StatusBadRequest || err == nil && len(request.Conversation.Messages) == 0 {
			t.Errorf("got %+v, %v", request, err)
		}
	})
}
