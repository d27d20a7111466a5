//go:build unix

package server

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idem-llm/idem"
)

// BenchmarkGrowth measures all that precedes the engine, at a large agent's size and at ten times that.
// The context is so small that each request ends with the refusal of its prompt.
func BenchmarkGrowth(b *testing.B) {
	const (
		schema = `{"type": "object", "required": ["path"], "additionalProperties": false, "properties": {"mode": {"enum": ["a", "b"]},
			"path": {"type": "string", "description": "The file to read"}, "line": {"type": "integer", "minimum": 1}}}`
		turns = `{"role": "assistant", "tool_calls": [{"id": "#", "function": {"name": "f", "arguments": "{\"path\": \"#\"}"}}]},
			{"role": "tool", "tool_call_id": "#", "content": "func main() { fmt.Println(#) }"}`
	)
	text := func(piece string) func(int) string {
		return func(n int) string {
			return `"messages": [{"role": "user", "content": "` + strings.Repeat(piece, n/len(piece)) + `"}]`
		}
	}
	tools := func(fields string) func(int) string {
		return func(n int) string { return hello + `, "tools": ` + many(n, `{"function": {"name": "f#", `+fields+`}}`) }
	}
	s := newSite(b, Options{}, idem.Options{Context: 2})
	for _, c := range []struct {
		name   string
		usual  int
		fields func(n int) string
	}{
		{"words", 1 << 20, text("The quick brown fox, it jumps. ")},
		{"one letter", 1 << 20, text("a")},
		{"spaces", 1 << 20, text(" ")},
		{"messages", 1000, func(n int) string { return `"messages": [{"role": "user", "content": "a"},` + many(n/2, turns)[1:] }},
		{"tools", 100, tools(`"parameters": ` + schema)},
		{"strict tools", 100, tools(`"strict": true, "parameters": ` + schema)},
		{"costly tools", 2, tools(`"strict": true, "parameters": {"properties": {"a": {"pattern": "a[ab]{10}$"}}}`)},
		{"schema", 50, func(n int) string {
			properties := strings.Trim(many(n, `"p#": `+schema), "[]")
			return hello + `, "response_format": {"type": "json_schema", "json_schema": {"strict": true, "schema": {"properties": {` + properties + `}}}}`
		}},
		{"values", 100_000, func(n int) string { return hello + `, "chat_template_kwargs": {"a": ` + many(n, "0") + "}" }},
	} {
		for _, n := range []int{c.usual, 10 * c.usual} {
			b.Run(fmt.Sprint(c.name, "/", n), func(b *testing.B) {
				body := "{" + c.fields(n) + "}"
				b.ReportAllocs()
				began := cpuTime(b)
				for b.Loop() {
					if reply := s.post(chatPath, strings.NewReader(body)).Body.String(); !strings.Contains(reply, "context_length_exceeded") {
						b.Fatal(reply)
					}
				}
				b.ReportMetric((cpuTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
			})
		}
	}
}

// cpuTime is the process's own time, which other work on the machine hardly changes.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano())
}
