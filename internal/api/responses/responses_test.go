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
	s := newStore(2 * size(messages))
	s.put("a", messages, nil)
	s.put("b", nil, messages)
	s.get("a")
	s.put("c", messages, nil)
	if s.get("a") == nil || s.get("b") != nil || s.get("c") == nil {
		t.Errorf("kept %v", s.byID)
	}
	s.put("d", messages, messages)
	if len(s.byID) != 1 || s.free != 0 {
		t.Errorf("kept %v, with %d bytes free", s.byID, s.free)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"instructions": "a", "input": [{"role": "user", "content": [{"type": "input_text", "text": "b"}]}, {"type": "reasoning", "summary": [{"text": "c"}]},
		{"type": "custom_tool_call", "name": "d", "input": "e"}, {"type": "function_call_output", "output": "f"}, {"id": "msg_a_0"}],
		"tools": [{"type": "namespace", "name": "g", "tools": [{"type": "custom", "name": "d"}]}],
		"tool_choice": {"type": "custom", "name": "d"}, "text": {"format": {"type": "json_object"}}}`)
	f.Add(`{"previous_response_id": "resp_a"}`)
	d := New()
	d.store.put("resp_a", nil, []idem.Message{{Role: idem.Assistant}})
	f.Fuzz(func(t *testing.T, body string) {
		request, err := d.Decode([]byte(body))
		if err != nil && api.AsError(err).Status == http.StatusInternalServerError || err == nil && len(request.Conversation.Messages) == 0 {
			t.Errorf("got %+v, %v", request, err)
		}
	})
}
