package chat

import "testing"

func TestTheLikeliestNextRequest(t *testing.T) {
	user := Message{Role: User, Content: Text("Hello")}
	plain, reasoned := Message{Role: Assistant, Content: Text("Hi")}, Message{Role: Assistant, Reasoning: "Hm"}
	for name, c := range map[string]struct {
		req       Request
		calls     int
		added     int
		reasoning bool
	}{
		"first turn":               {Request{Messages: []Message{user}, Continue: true}, 0, 2, true},
		"a result for each call":   {Request{Messages: []Message{user, reasoned, user}}, 2, 3, true},
		"reasoning was not sent":   {Request{Messages: []Message{user, plain, user}}, 0, 2, false},
		"a message is continued":   {Request{Messages: []Message{user, plain}, Continue: true}, 0, 0, false},
		"the reply opened no turn": {Request{Messages: []Message{user}, NoGenerationPrompt: true}, 0, 0, false},
	} {
		next, before := Following(&c.req, Reply{Reasoning: "So", Calls: make([]ToolCall, c.calls)}), len(c.req.Messages)
		if (next == nil) != (c.added == 0) {
			t.Errorf("%s: got %+v", name, next)
		}
		if next == nil {
			continue
		}
		added := next.Messages[before:]
		if len(added) != c.added || (added[0].Reasoning != "") != c.reasoning || (added[1].Role == ToolResult) != (c.calls > 0) {
			t.Errorf("%s: added %+v", name, added)
		}
	}
}
