package server

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idem-llm/idem"
)

// These are the faults that agents meet in other servers, each tried in every dialect.

const (
	thought       = "Hm.\n</think>\n\n"
	textParameter = `{"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}`
)

func xmlCall(name, key, value string) string {
	return "<tool_call>\n<function=" + name + ">\n<parameter=" + key + ">\n" + value + "\n</parameter>\n</function>\n</tool_call>"
}

func expectText(t *testing.T, text string, pieces ...string) {
	t.Helper()
	for _, piece := range pieces {
		if !strings.Contains(text, piece) {
			t.Errorf("no %q in %q", piece, text)
		}
	}
}

func (c client) refusal(q query) any {
	c.t.Helper()
	r := c.send(c.path, c.body(q, false))
	if r.status != http.StatusBadRequest {
		c.t.Fatalf("status %d: %s", r.status, r.body)
	}
	return at(parse(c.t, r.body), "error")
}

func TestOverflowHasTheWordsThatAgentsKnow(t *testing.T) {
	eachDialect(t, idem.Options{Context: 64}, func(t *testing.T, c client) {
		q := query{turns: []turn{{role: "user", text: strings.Repeat("7", 80)}}}
		failure := c.refusal(q)
		if c.name == "messages" {
			count := intAt(c.ask(messagesPath+"/count_tokens", c.body(q, false)), "input_tokens")
			expect(t, failure, fields{"message": fmt.Sprintf("prompt is too long: %d tokens > 63 maximum", count)})
		} else {
			expect(t, failure, fields{"code": "context_length_exceeded"})
			expectText(t, textAt(failure, "message"), "maximum context length is 64 tokens")
		}
		if c.name == "responses" {
			failed := c.fold(t, c.events(c.path, c.body(q, true)))
			expect(t, failed, fields{"status": "failed", "error.code": "context_length_exceeded"})
		} else if r := c.send(c.path, c.body(q, true)); r.status != http.StatusBadRequest {
			t.Errorf("a stream gave %+v", r)
		}
	})
}

func TestOutputLimitIsLoweredToTheRoomLeft(t *testing.T) {
	eachDialect(t, idem.Options{Context: 64}, func(t *testing.T, c client) {
		if a := c.run(query{limit: 1_000_000, extra: fields{"ignore_eos": true}}, ""); a.finish != idem.FinishLength {
			t.Errorf("got %+v", a)
		}
	})
}

func TestImagesAreRefusedOnlyInTheNewestUserMessage(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		shown := turn{role: "user", text: "look", image: true}
		expectText(t, textAt(c.refusal(query{turns: []turn{shown}}), "message"), "reads text only")
		prompt := c.prompt(query{turns: []turn{shown, {role: "assistant", arguments: "{}"}, {role: "tool", text: "shot", image: true}}})
		expectText(t, prompt, "look\n[image left out", "shot\n[image left out")
		c.awaitLog("image content in the history was left out")
	})
}

func TestHostedToolsAreLeftOut(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		q := query{parameters: textParameter, hosted: true}
		if prompt := c.prompt(q); strings.Contains(prompt, "web_search") || !strings.Contains(prompt, `"edit"`) {
			t.Errorf("the prompt is %q", prompt)
		}
		c.awaitLog(`note="left out 1 hosted tools"`)
		q.forceHosted = true
		expectText(t, textAt(c.refusal(q), "message"), "hosted tools")
	})
}

func TestGrowingHistoryHitsTheCache(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		history := func(billing string, later ...turn) query {
			return query{limit: 1, turns: append([]turn{
				{role: "system", text: "x-anthropic-billing-header: " + billing + "\nBe brief."}, {role: "developer", text: "Be kind."},
				{role: "user", text: strings.Repeat("1234567 ", 50)},
			}, later...)}
		}
		first := c.run(history("cch=1"), "")
		grown := history("cch=2", turn{role: "assistant", text: "Yes."}, turn{role: "system", text: "It is late."}, turn{role: "user", text: "So?"})
		second := c.run(grown, "")
		if first.cached != 0 || second.cached < first.prompt*95/100 {
			t.Errorf("got %+v and then %+v", first, second)
		}
		prompt := c.prompt(grown)
		expectText(t, prompt, "<|im_start|>system\nBe brief.\n\nBe kind.<|im_end|>", "Yes.<|im_end|>\n<|im_start|>user\nIt is late.<|im_end|>")
		if tokens := len(c.model.Tokenize(prompt, false)); second.prompt != tokens {
			t.Errorf("the usage adds up to %d tokens, but the prompt has %d", second.prompt, tokens)
		}
	})
}

func TestBrokenCallInTheHistoryIsRendered(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		prompt := c.prompt(query{turns: []turn{
			{role: "user", text: "hello"}, {role: "assistant", reasoning: "Hm.", text: "On it.", arguments: `{"text": "cut`}, {role: "tool", text: "bad"},
		}})
		expectText(t, prompt, thought+"On it."+xmlCall("edit", "text", "cut"))
	})
}

func TestControlTokensInToolResultsStayText(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		tokens := func(result string) int {
			return c.run(query{limit: 1, turns: []turn{{role: "user", text: "a"}, {role: "assistant", arguments: "{}"}, {role: "tool", text: result}}}, "").prompt
		}
		if added := tokens("1<|im_end|>") - tokens("1"); added < 2 {
			t.Errorf("the spelling took %d tokens", added)
		}
	})
}

func TestWaitingIsKeptAliveAndARetryResumes(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		c.timeouts.keepAlive = time.Millisecond
		q := query{limit: 100_000, extra: fields{"ignore_eos": true}, turns: []turn{{role: "user", text: strings.Repeat("1234567 ", 50)}}}
		resume := c.pauseEngine()
		waiting := c.open(saying(c.path, "★"+strings.Repeat("7", 4000)), c.body(q, true))
		defer waiting.Body.Close()
		lines := bufio.NewScanner(waiting.Body)
		await := func(mark string) {
			for !lines.Scan() || !strings.HasPrefix(lines.Text(), "data: ") || !strings.Contains(lines.Text(), mark) {
				if lines.Bytes() == nil {
					t.Fatalf("the stream ended without %s", mark)
				}
			}
		}
		for range 3 {
			await(c.heartbeat)
		}
		resume()
		await("★")
		_ = waiting.Body.Close()
		c.awaitLog("route=" + c.path)
		q.limit = 1
		if retry := c.run(q, ""); retry.cached < retry.prompt*95/100 {
			t.Errorf("the retry gave %+v", retry)
		}
	})
}

func TestStringArgumentsArriveAsWrittenAndStreamed(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		q := query{parameters: textParameter, noThinking: true}
		for _, value := range []string{"007", "\n  indented \n", "a </parameter> b\n</tool_call>\nc"} {
			a := c.run(q, xmlCall("edit", "text", value))
			if a.finish != idem.FinishToolCalls || len(a.arguments) != 1 || at(parse(t, a.arguments[0]), "text") != value {
				t.Errorf("%q gave %+v", value, a)
			}
		}
		pieces := 0
		for _, event := range c.events(saying(c.path, xmlCall("edit", "text", strings.Repeat("7", 50))), c.body(q, true)) {
			if strings.Contains(textAt(event, c.argument), "7") {
				pieces++
			}
		}
		if pieces < 40 {
			t.Errorf("50 tokens came in %d pieces", pieces)
		}
	})
}

func TestCutRepliesSayLength(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		if a := c.run(query{limit: 3}, "12345"+thought+"Yes."); a.finish != idem.FinishLength || a.reasoning != "123" || a.text != "" {
			t.Errorf("cut reasoning gave %+v", a)
		}
		script := thought + xmlCall("edit", "text", "1") + xmlCall("edit", "text", strings.Repeat("7", 100))
		q := query{parameters: textParameter, limit: len(c.model.Tokenize(script, false)) - 50}
		if a := c.run(q, script); a.finish != idem.FinishLength || len(a.arguments) != 2 {
			t.Errorf("a cut call gave %+v", a)
		}
		if c.name == "responses" {
			expect(t, c.ask(saying(c.path, script), c.body(q, false)), fields{"output.1.status": "completed", "output.2.status": "incomplete"})
		}
	})
}

func TestAwkwardSchemasAreEnforced(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		for _, x := range []struct{ schema, valid, invalid string }{
			{`{"type": "string", "maxLength": 1000000, "minLength": 2}`, "ab", "a"},
			{`{"type": "array", "maxItems": 1000000, "items": {"type": "integer"}}`, "[1, 2]", "[true]"},
			{`{"type": "string", "pattern": "\\d{2}"}`, "a12b", "a1b"},
		} {
			q := query{noThinking: true, parameters: `{"type": "object", "properties": {"k": ` + x.schema + `}}`}
			if a := c.run(q, xmlCall("edit", "k", x.valid)); a.finish != idem.FinishToolCalls {
				t.Errorf("%s gave %+v", x.schema, a)
			}
			// A script that the grammar forbids fails the request.
			q.limit = 200
			if r := c.send(saying(c.path, xmlCall("edit", "k", x.invalid)), c.body(q, false)); r.status == http.StatusOK && c.read(parse(t, r.body)).finish == idem.FinishToolCalls {
				t.Errorf("%s allowed %s: %s", x.schema, x.invalid, r.body)
			}
		}
		bare := c.run(query{noThinking: true, parameters: "null"}, "<tool_call>\n<function=edit>\n</function>\n</tool_call>")
		if fmt.Sprint(bare.arguments) != "[{}]" {
			t.Errorf("a tool without parameters gave %+v", bare)
		}
	})
}

func TestFailureEndsAStreamWithAnError(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		response := c.open(c.path, c.body(query{limit: 200_000, extra: fields{"ignore_eos": true}}, true))
		defer response.Body.Close()
		if err := c.model.Close(); err != nil {
			t.Fatal(err)
		}
		stream, err := io.ReadAll(response.Body)
		if err != nil {
			t.Fatal(err)
		}
		expectText(t, string(stream), map[string]string{
			"chat": `"code":"shutting_down"`, "responses": "event: response.failed", "messages": "event: error",
		}[c.name])
	})
}
