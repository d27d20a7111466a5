package main

import (
	"encoding/json"
	"fmt"
	"strings"
)

// agentHistory is a conversation of about 30,000 tokens, with 30 tools.
func agentHistory() request {
	type object = map[string]any
	var tools []object
	for i := range 30 {
		tools = append(tools, object{"type": "function", "function": object{
			"name": fmt.Sprint("tool_", i), "description": "Reads some lines of a file in the workspace and returns them with their numbers.",
			"parameters": object{"type": "object", "required": []string{"path"}, "properties": object{
				"path": object{"type": "string", "description": "The file's path"}, "limit": object{"type": "integer"},
			}},
		}})
	}
	messages := []object{{"role": "system", "content": "You are a coding agent."}, {"role": "user", "content": "Find the bug."}}
	for turn := range 48 {
		var source strings.Builder
		for line := range 17 {
			fmt.Fprintf(&source, "%d\tif err := handler%d.Process(ctx, request); err != nil { return fmt.Errorf(\"step failed\") }\n", line, turn)
		}
		id := fmt.Sprint("call_", turn)
		messages = append(messages,
			object{"role": "assistant", "content": "I will read the next file.", "tool_calls": []object{
				{"id": id, "type": "function", "function": object{"name": "tool_0", "arguments": fmt.Sprintf(`{"path": "file%d.go"}`, turn)}},
			}},
			object{"role": "tool", "tool_call_id": id, "content": source.String()})
	}
	return request{"messages": messages, "tools": tools, "max_tokens": 1}
}

// overhead is what a warm request takes beyond the time that the server reports for its passes.
func (t trial) overhead() error {
	body, err := json.Marshal(agentHistory())
	if err != nil {
		return err
	}
	return t.with(t.idem(), 1<<16, 1, func(s *server) error {
		var reply struct {
			Timings timings
			Usage   struct {
				Prompt int `json:"prompt_tokens"`
			}
		}
		ask := func() error { return s.send(t.ctx, "/v1/chat/completions", body, &reply) }
		if err := ask(); err != nil {
			return err
		}
		whole := func() (float64, error) { return milliseconds(ask) }
		return t.compare(fmt.Sprintf("a warm chat request of %d tokens, ms: outside the model; in all", reply.Usage.Prompt), func() (float64, error) {
			took, err := whole()
			return took - reply.Timings.PromptMS - reply.Timings.DecodeMS, err
		}, whole)
	})
}
