package chat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// BenchmarkGrowth runs each kind of input at a usual size and at ten times that.
func BenchmarkGrowth(b *testing.B) {
	line := strings.Repeat("the quick brown fox ", 5)
	preparing := func(format string, history func(n int) []Message) func(*testing.B, int) {
		return func(b *testing.B, n int) {
			codec, req := testCodec(format), Request{Tools: testTools, Messages: history(n)}
			for b.Loop() {
				prepare(b, codec, req)
			}
		}
	}
	parsing := func(format, start, piece string) func(*testing.B, int) {
		return func(b *testing.B, n int) {
			turn := prepare(b, testCodec(format), Request{Tools: testTools})
			for b.Loop() {
				p := turn.NewParser()
				p.Write(start)
				for range 10 * n {
					p.Write(piece)
				}
			}
		}
	}
	calls := func(n int) []Message {
		messages := make([]Message, 2*n)
		for i := range n {
			id := fmt.Sprint("call", i)
			messages[i] = Message{Role: Assistant, Reasoning: line, ToolCalls: []ToolCall{{ID: id, Name: "edit_all"}}}
			messages[2*n-1-i] = Message{Role: ToolResult, Content: Text(line), ToolCallID: id}
		}
		return messages
	}
	for _, c := range []struct {
		name string
		run  func(*testing.B, int)
	}{
		{"turns", preparing("ripple", func(n int) []Message { return slices.Repeat(calls(1), n) })},
		{"system-parts", preparing("ripple", func(n int) []Message { return slices.Repeat([]Message{say(System, line)}, n) })},
		{"calls-of-one-turn", preparing("ripple", calls)},
		{"calls-split", preparing("bare", calls)},
		{"reply-words", parsing("ripple", "", " word")},
		{"reply-spaces", parsing("tags", "", "    ")},
		{"reply-arguments", parsing("ripple", `<tool_call>{"name": "edit", "arguments": {"text": "`, " word")},
		{"reply-parameter-name", parsing("xml", thought+"<tool_call>\n<function=edit>\n<parameter=", "word")},
	} {
		for _, n := range []int{1000, 10000} {
			b.Run(fmt.Sprint(c.name, "/", n), func(b *testing.B) {
				b.ReportAllocs()
				c.run(b, n)
			})
		}
	}
}
