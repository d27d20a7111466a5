package responses

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

func TestStoreForgetsWhatWasUsedLongestAgo(t *testing.T) {
	messages := []idem.Message{{Content: idem.Text(strings.Repeat("x", 1000))}}
	s, limit := newStore(), 2*size(messages)
	s.put("a", messages, nil, limit)
	s.put("b", nil, messages, limit)
	s.get("a")
	s.put("c", messages, nil, limit)
	if s.get("a") == nil || s.get("b") != nil || s.get("c") == nil {
		t.Errorf("kept %v", s.byID)
	}
	s.put("d", messages, messages, limit)
	if len(s.byID) != 1 || s.bytes != limit {
		t.Errorf("kept %v, in %d bytes", s.byID, s.bytes)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"instructions": "a", "input": [{"role": "user", "content": [{"type": "input_text", "text": "b"}]}, {"type": "reasoning", "summary": [{"text": "c"}]},
		{"type": "custom_tool_call", "name": "d", "input": "e"}, {"type": "function_call_output", "output": "f"}, {"id": "msg_a_0"}],
		"tools": [{"type": "namespace", "name": "g", "tools": [{"type": "custom", "name": "d"}]}],
		"tool_choice": {"type": "custom", "name": "d"}, "text": {"format": {"type": "json_object"}}}`)
	f.Add(`{"previous_response_id": "resp_a"}`)
	d := New()
	d.store.put("resp_a", nil, []idem.Message{{Role: idem.Assistant}}, maxStoreBytes)
	f.Fuzz(func(t *testing.T, body string) {
		request, err := d.Decode([]byte(body))
		if err != nil && api.AsError(err).Status == http.StatusInternalServerError || err == nil && len(request.Conversation.Messages) == 0 {
			t.Errorf("got %+v, %v", request, err)
		}
	})
}
