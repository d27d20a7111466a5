package verify

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/audit/client"
	"github.com/idem-llm/idem/internal/audit/prose"
)

const (
	rounds = 2
	// briefTokens is the length of the answers in the one case that a slow arm runs.
	briefTokens = 4
	// A case that overflows the context has its texts halved up to maxCuts times, and from toolCuts on
	// loses its tools as well. As a last resort its calls and results become plain text, which needs no tags.
	maxCuts   = 10
	toolCuts  = 3
	plainCuts = maxCuts + 1
	// leastRunes of a text are never cut, so that the cases stay apart.
	leastRunes = 8
)

// testCase is a conversation of two rounds.
type testCase struct {
	name        string
	tools       []json.RawMessage
	first       []client.Message
	calls       []client.ToolCall // that the history credits the first answer with
	pruned      int               // the message of first that the second round has shortened, or 0
	then        []client.Message  // after the first answer
	temperature float64
	maxTokens   int
}

// battery returns the cases, the briefest first. They differ in length so that prompts end at many
// places in a page and a chunk, and most share a system prompt so that the cache has to branch.
func battery(opts Options) []testCase {
	w := prose.New(1, 1)
	system := client.Message{Role: "system", Content: "You are a coding agent. Use the tools to inspect the project, and answer briefly."}
	user := func(text string) client.Message { return client.Message{Role: "user", Content: text} }
	result := func(id, text string) client.Message {
		return client.Message{Role: "tool", ToolCallID: id, Content: text}
	}
	read := func(id string) client.ToolCall { return client.Call(id, "read_file", "path", w.Path()) }
	run := func(id, command string) client.ToolCall { return client.Call(id, "run", "command", command) }
	list := func(messages ...client.Message) []client.Message { return messages }
	calls := func(calls ...client.ToolCall) []client.ToolCall { return calls }
	tools := []json.RawMessage{
		client.Tool("read_file", "Returns the text of a file.", "path"),
		client.Tool("run", "Runs a shell command.", "command"),
	}
	// Mistral's templates insist on ids of nine letters and digits.
	const a, b, c = "call00001", "call00002", "call00003"
	withTools := func(name, task string, made []client.ToolCall, then ...client.Message) testCase {
		return testCase{name: name, tools: tools, first: list(system, user(task)), calls: made, then: then}
	}
	afterReading := func(name string, words, pruned int) testCase {
		reading := client.Message{Role: "assistant", Reasoning: "I need the file first.", ToolCalls: calls(read(a))}
		return testCase{
			name: name, tools: tools, first: list(system, user(w.Text(9)+" Why?"), reading, result(a, w.Text(words))),
			pruned: pruned, calls: calls(run(b, "go test ./...")), then: list(result(b, "ok")),
		}
	}
	document := w.Text(opts.LongWords)
	aboutDocument := func(name, text string) testCase {
		return testCase{name: name, first: list(system, user(text+"\n\nSum this up.")), then: list(user("What does the cache do?"))}
	}

	cases := []testCase{
		{name: "brief", first: list(client.Message{Role: "system", Content: "Be brief."}, user("Hi")), then: list(user("Why?"))},
		withTools("read", "What does main.go do?", calls(read(a)), result(a, w.Text(20))),
		withTools("command", "Run the tests and tell me what fails.", calls(run(a, "go test ./...")),
			result(a, "--- FAIL: TestParse (0.00s)\n\tparse_test.go:41: got 7, want 8")),
		withTools("two calls", "Compare the two parsers.", calls(read(a), read(c)), result(a, w.Text(12)), result(c, w.Text(15))),
		withTools("tool error", "Show me the config.", calls(read(a)), result(a, "error: no such file or directory")),
		withTools("json result", "List the open ports.", calls(run(a, "ports --json")), result(a, `[{"port":8080,"tls":false},{"port":443}]`)),
		withTools("unicode", "Übersetze die Datei: こんにちは 🙂", calls(read(a)), result(a, "naïve café, 世界, привет")),
		withTools("follow-up", "Is there a README?", nil, user("Never mind. Which tools do you have?")),
		afterReading("long result", opts.LongWords/5, 0),
		afterReading("pruned result", opts.LongWords/4, 3),
		aboutDocument("long document", document),
		aboutDocument("edited document", document[:len(document)/3]+" Stop here."),
	}
	for i := range cases {
		cases[i].maxTokens = opts.MaxTokens
		if i%2 == 1 {
			cases[i].temperature = 0.8
		}
	}
	cases[0].maxTokens = min(opts.MaxTokens, briefTokens)
	return cases
}

// second returns the messages of the second round. It quotes the first answer, so that a server can
// reuse the state that it built while generating.
func (c *testCase) second(answer *client.Answer) []client.Message {
	messages := slices.Clone(c.first)
	if c.pruned > 0 {
		old := messages[c.pruned].Content
		messages[c.pruned].Content = old[:len(old)/2] + " [pruned]"
	}
	reply := client.Message{Role: "assistant", Content: answer.Text, Reasoning: answer.Reasoning, ToolCalls: c.calls}
	if reply.Content == "" && len(c.calls) == 0 {
		reply.Content = "Yes." // some servers refuse an empty turn
	}
	return slices.Concat(messages, []client.Message{reply}, c.then)
}

// request asks for the turn after messages, halved cuts times.
func (c *testCase) request(messages []client.Message, cuts int) client.Request {
	r := client.Request{Messages: slices.Clone(messages), MaxTokens: c.maxTokens, Temperature: c.temperature, Seed: 42}
	if cuts < toolCuts {
		r.Tools = c.tools
	}
	if cuts >= plainCuts {
		r.Form = client.FormChat
	}
	for i, m := range messages {
		r.Messages[i].Content = fmt.Sprintf("%.*s", max(len(m.Content)>>cuts, leastRunes), m.Content)
	}
	return r
}
