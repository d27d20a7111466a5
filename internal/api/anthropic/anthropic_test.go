package anthropic

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/apitest"
)

func TestManyBlocksTakeLinearMemory(t *testing.T) {
	const n = 2000
	list := func(format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	for name, body := range map[string]string{
		"thinking": `{"messages": [{"role": "assistant", "content": ` + list(`{"type": "thinking", "thinking": "%200d"}`) + `}]}`,
		"references": `{"tools": ` + list(`{"name": "f%d", "defer_loading": true}`) +
			`, "messages": [{"role": "user", "content": ` + list(`{"type": "tool_reference", "tool_name": "f%d"}`) + `}]}`,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := apitest.Decode(Messages{}, body)
		runtime.ReadMemStats(&after)
		if used := int(after.TotalAlloc - before.TotalAlloc); err != nil || used > 100*len(body) {
			t.Errorf("%s: %d bytes took %d, %v", name, len(body), used, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"system": [{"type": "text", "text": "a"}], "messages": [{"role": "user", "content": "b"},
		{"role": "assistant", "content": [{"type": "thinking", "thinking": "c"}, {"type": "tool_use", "name": "d", "input": {}}]},
		{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "search_result"}]}, {"type": "image"}]}],
		"tools": [{"name": "d", "input_schema": {}}], "tool_choice": {"type": "tool", "name": "d"},
		"thinking": {"type": "enabled", "budget_tokens": 1}, "output_config": {"format": {"type": "json_schema", "schema": {}}}}`)
	f.Add(`{"messages": []}`)
	f.Fuzz(func(t *testing.T, body string) {
		request, err := apitest.Decode(Messages{}, body)
		if err != nil && api.AsError(err).Status != http.StatusBadRequest || err == nil && len(request.Conversation.Messages) == 0 {
			t.Errorf("got %+v, %v", request, err)
		}
	})
}
