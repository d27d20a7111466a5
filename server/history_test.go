package server

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

// Each dialect's own pieces of a history reach the model. The proof is that they give the logits of a plain
// chat that spells them out.

const (
	question  = `{"role": "user", "content": "hello"}`
	calledF   = `{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{\"k\": 1}"}}]}`
	answeredF = `{"role": "tool", "tool_call_id": "1", "content": "one"}`
	chatToolF = `"tools": [{"type": "function", "function": {"name": "f", "description": "", "parameters": ` + textParameter + `}}]`
	offerF    = `You may now call this tool: {\"name\": \"f\", \"description\": \"F.\", \"parameters\": {\"type\": \"object\"}}`
)

func messages(all ...string) string { return `"messages": [` + strings.Join(all, ", ") + "]" }
func items(all ...string) string    { return `"input": [` + strings.Join(all, ", ") + "]" }
func from(role, content string) string {
	return `{"role": "` + role + `", "content": ` + content + "}"
}

// samePrompt has the fields of a request in some dialect, and those of the chat that it must equal.
type samePrompt struct{ sent, chat string }

func expectSamePrompts(t *testing.T, w wire, cases map[string]samePrompt) {
	s := newXMLSite(t, idem.Options{})
	const start = `{"max_tokens": 1, "logits_digest": true, `
	for name, c := range cases {
		want := readChat(s.ask(chatPath, start+c.chat+"}")).digest
		plain, streamed := w.read(s.ask(w.path, start+c.sent+"}")), w.read(w.fold(t, s.events(w.path, start+c.sent+`, "stream": true}`)))
		if plain.digest != want || streamed.digest != want {
			t.Errorf("%s: the prompt is not %q", name, at(s.ask("/apply-template", "{"+c.chat+"}"), "prompt"))
		}
	}
}

func TestPiecesOfAChat(t *testing.T) {
	const legacy = `"function_call": {"name": "f", "arguments": "{\"k\": 1}"}`
	reasoned := messages(question, `{"reasoning_content": "Hm.", `+calledF[1:], answeredF)
	expectSamePrompts(t, wires[0], map[string]samePrompt{
		"function_call": {
			messages(question, `{"role": "assistant", `+legacy+`}`, `{"role": "function", "name": "f", "content": "one"}`),
			messages(question, calledF, answeredF),
		},
		"a call in both forms": {messages(question, "{"+legacy+", "+calledF[1:], answeredF), messages(question, calledF, answeredF)},
		"functions":            {hello + `, "functions": [{"name": "f", "description": "", "parameters": ` + textParameter + `}]`, hello + ", " + chatToolF},
		"refusal":              {messages(question, `{"role": "assistant", "refusal": "No."}`, question), messages(question, from("assistant", `"No."`), question)},
		"reasoning_details":    {messages(question, `{"reasoning_details": [{"text": "Hm."}], `+calledF[1:], answeredF), reasoned},
		"a part of reasoning":  {messages(question, `{"content": [{"type": "thinking", "thinking": "Hm."}], `+calledF[1:], answeredF), reasoned},
		"a custom call": {
			messages(question, `{"role": "assistant", "tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "f", "input": "a"}}]}`, answeredF),
			messages(question, strings.Replace(calledF, `\"k\": 1`, `\"input\": \"a\"`, 1), answeredF),
		},
		"arguments that are no object": {
			messages(question, strings.Replace(calledF, `"{\"k\": 1}"`, "[7]", 1), answeredF),
			messages(question, strings.Replace(calledF, `{\"k\": 1}`, "[7]", 1), answeredF),
		},
	})
}

func TestFunctionsGetAFunctionCall(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	path := saying(chatPath, thought+xmlCall("f", "text", "a"))
	body := `{` + hello + `, "function_call": {"name": "f"}, "functions": [{"name": "f", "parameters": ` + textParameter + `}]`
	for _, reply := range []any{s.ask(path, body+"}"), foldChat(t, s.events(path, body+`, "stream": true}`))} {
		expect(t, reply, fields{"choices.0.finish_reason": "function_call", "choices.0.message.function_call.name": "f", "choices.0.message.tool_calls": nil})
		expect(t, parse(t, textAt(reply, "choices.0.message.function_call.arguments")), fields{"text": "a"})
	}
}

func TestPiecesOfResponses(t *testing.T) {
	const (
		header = `Message Type: NEW_TASK\nTask name: /root/a\nSender: /root\nPayload:\n`
		agent  = `{"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": [`
		task   = `{"type": "encrypted_content", "encrypted_content": "Count."}]}`
	)
	expectSamePrompts(t, wires[1], map[string]samePrompt{
		"agent_message":  {items(agent + `{"type": "input_text", "text": "` + header + `"}, ` + task), messages(from("user", `"`+header+`\nCount."`))},
		"with no sender": {items(agent + task), messages(from("user", `"Sender: /root\nCount."`))},
		"additional_tools first": {
			items(`{"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f", "parameters": `+textParameter+`}]}`, question),
			hello + ", " + chatToolF,
		},
		"compaction": {items(`{"type": "compaction", "encrypted_content": "We met."}`, question), messages(from("user", `"We met."`), question)},
		"an encrypted compaction": {
			items(`{"type": "compaction", "encrypted_content": "gAAAAABo-_x="}`, question),
			messages(from("user", `"[summary of the earlier conversation left out: another provider encrypted it]"`), question),
		},
		"configuration_update": {items(question, `{"type": "configuration_update", "reasoning": {"effort": "none"}}`), hello + `, "reasoning_effort": "none"`},
		"a shell's call": {
			items(question, `{"type": "local_shell_call", "call_id": "1", "action": {"k": 1}}`, `{"type": "function_call_output", "call_id": "1", "output": "one"}`),
			messages(question, strings.Replace(calledF, `"f"`, `"local_shell"`, 1), answeredF),
		},
		"a hosted call": {
			items(question, `{"type": "mcp_call", "id": "1", "name": "f", "arguments": "{\"k\": 1}", "output": "one"}`), messages(question, calledF, answeredF),
		},
		"only encrypted reasoning": {items(question, `{"type": "reasoning", "summary": [], "encrypted_content": "x"}`, question), messages(question, question)},
	})
}

func TestPiecesOfMessages(t *testing.T) {
	const (
		use    = `{"type": "tool_use", "id": "1", "name": "f", "input": {"k": 1}}`
		result = `{"type": "tool_result", "tool_use_id": "1", "content": "one"}`
	)
	expectSamePrompts(t, wires[2], map[string]samePrompt{
		"a document of blocks": {
			messages(from("user", `[{"type": "document", "title": "T", "context": "C", "source": {"type": "content", "content":
				[{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}}, {"type": "document", "source": {"type": "content", "content": "c"}}]`)),
			messages(from("user", `"T\nC\na\nb\nc"`)),
		},
		"text before a result": {
			messages(question, from("assistant", "["+use+"]"), from("user", `[{"type": "text", "text": "hello"}, `+result+"]")),
			messages(question, calledF, question, answeredF),
		},
		"a failure and examples": {
			messages(question, from("assistant", "["+use+"]"), from("user", `[{"status": "failed", `+result[1:]+"]")) +
				`, "tools": [{"name": "f", "input_examples": [{}], "input_schema": ` + textParameter + "}]",
			messages(question, calledF, strings.Replace(answeredF, "one", `[the tool failed]\none`, 1)) + ", " +
				strings.Replace(chatToolF, `""`, `"Examples of input: [{}]"`, 1),
		},
		"two thoughts": {
			messages(question, from("assistant", `[{"type": "thinking", "thinking": "A."}, {"type": "thinking", "thinking": "B."}, `+use+"]"), from("user", "["+result+"]")),
			messages(question, `{"reasoning_content": "A.\n\nB.", `+calledF[1:], answeredF),
		},
		"compaction": {
			messages(from("assistant", `[{"type": "compaction", "content": "We met."}]`), question), messages(from("assistant", `"We met."`), question),
		},
		"hosted calls": {
			messages(question, from("assistant", `[{"type": "mcp_tool_use", "id": "1", "name": "f", "input": {"k": 1}},
				{"type": "mcp_tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "one"}]},
				{"type": "server_tool_use", "id": "1", "name": "f", "input": {"k": 1}}, {"type": "web_fetch_tool_result", "tool_use_id": "1",
				"content": {"type": "web_fetch_result", "content": {"type": "document", "source": {"type": "text", "data": "one"}}}}]`)),
			messages(question, calledF, answeredF, calledF, answeredF),
		},
		"clear_at": {
			messages(question, `{"role": "system", "content": "Old.", "clear_at": "next_user_message"}`, question,
				`{"role": "system", "content": "New.", "clear_at": "next_user_message"}`),
			messages(question, question, from("system", `"New."`)),
		},
	})
}

func TestToolsThatComeLaterCanBeCalledAndKeepTheCache(t *testing.T) {
	const (
		byValue = `{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "f", "description": "F.", "input_schema": {"type": "object"}}}}`
		byName  = `{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "f"}}`
		listed  = `"tools": [{"name": "g"}], `
	)
	for name, c := range map[string]struct {
		wire
		before, after string
	}{
		"defined": {wires[2], listed + hello, listed + messages(question, from("system", "["+byValue+"]"))},
		"referred to": {wires[2], listed + hello, `"tools": [{"name": "g"}, {"name": "f", "description": "F.", "input_schema": {"type": "object"},
			"defer_loading": true}], ` + messages(question, from("system", "["+byName+"]"))},
		"additional_tools": {wires[1], listed + items(question),
			listed + items(question, `{"type": "additional_tools", "tools": [{"name": "f", "description": "F.", "parameters": {"type": "object"}}]}`)},
	} {
		s := newXMLSite(t, idem.Options{})
		first := c.read(s.ask(saying(c.path, thought), "{"+c.before+"}"))
		reply := s.ask(saying(c.path, thought+xmlCall("f", "k", "7")), "{"+c.after+"}")
		spelled := readChat(s.ask(chatPath, `{"max_tokens": 1, "tools": [{"type": "function", "function": {"name": "g", "description": "",
			"parameters": {"type": "object", "properties": {}}}}], `+messages(question, from("system", `"`+offerF+`"`))+"}"))
		if second := c.read(reply); second.finish != idem.FinishToolCalls || second.cached < first.prompt*8/10 || second.prompt != spelled.prompt {
			t.Errorf("%s: got %+v and then %+v, want %d tokens", name, first, second, spelled.prompt)
		}
		if c.name == "responses" {
			next := s.ask(c.path, `{"max_output_tokens": 60, "think": false, "tool_choice": "required", "input": "again", "previous_response_id": `+asJSON(at(reply, "id"))+"}")
			expect(t, next, fields{"output.0.name": "f"})
		}
	}
}

func TestAWithdrawnToolCannotBeCalled(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	r := s.send(messagesPath, `{"tools": [{"name": "f"}], "tool_choice": {"type": "tool", "name": "f"}, `+
		messages(question, from("system", `[{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "f"}}]`))+"}")
	if r.status != http.StatusBadRequest || !strings.Contains(r.body, "not among the tools") {
		t.Errorf("got %+v", r)
	}
}

func TestWhatWouldBeLostIsRefusedByName(t *testing.T) {
	s := newXMLSite(t, idem.Options{})
	for _, c := range []struct{ path, fields, says string }{
		{chatPath, messages(`{"role": "tool", "tool_call_id": 1, "content": "a"}`), "messages[0].tool_call_id"},
		{chatPath, messages(strings.Replace(calledF, "assistant", "user", 1)), "messages[0].role"},
		{chatPath, messages(question, `{"role": "assistant", "function_call": {}}`), "messages[1].function_call.name"},
		{responsesPath, items(question, calledF), "input[1].tool_calls"},
		{responsesPath, items(question, `{"type": "compaction_trigger"}`), "does not compact"},
		{messagesPath, messages(from("user", `[{"type": "tool_result", "status": "running"}]`)), "content[0].status"},
		{messagesPath, hello + `, "thread": {"type": "continue", "previous_message_id": "a"}`, "send the whole history"},
		{messagesPath, messages(from("system", `[{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "f"}}]`)), "not among the tools"},
	} {
		if r := s.send(c.path, "{"+c.fields+"}"); r.status != http.StatusBadRequest || !strings.Contains(r.body, c.says) {
			t.Errorf("%s gave %d %s", c.fields, r.status, r.body)
		}
	}
}
