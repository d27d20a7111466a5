package responses

import (
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"
	"weak"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/apitest"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

func TestStoreForgetsWhatWasUsedLongestAgo(t *testing.T) {
	messages := []idem.Message{{Content: idem.Text(strings.Repeat("x", 1000))}}
	s, limit := newStore(), 2*size(messages...)
	s.put(record{id: "a", input: messages}, limit)
	s.put(record{id: "b", output: messages}, limit)
	s.get("a")
	s.put(record{id: "c", input: messages}, limit)
	if s.get("a") == nil || s.get("b") != nil || s.get("c") == nil {
		t.Error("it did not forget b alone")
	}
	s.put(record{id: "d", input: messages, output: messages}, limit)
	if s.get("a") != nil || s.get("c") != nil {
		t.Error("a record of the whole limit left others")
	}
	if s.put(record{id: "e", input: messages, output: messages}, limit-1) || s.get("d") == nil {
		t.Error("a record past the limit was taken, or displaced another")
	}
}

func TestStoreKeepsNothingOfARequestButWhatItCounts(t *testing.T) {
	text := strings.Clone(`[{"role": "user", "content": [{"type": "input_text", "text": "a"}, {"type": "input_image"}]},
		{"type": "reasoning", "content": [{"text": "b"}]}, {"type": "function_call_output", "call_id": "c", "output": "d"},
		{"type": "function_call", "call_id": "e", "namespace": "f", "name": "g", "arguments": "{}"},
		{"type": "additional_tools", "tools": [{"name": "h", "description": "i", "parameters": {"type": "object"}}]}]`)
	source := weak.Make(unsafe.StringData(text))
	input, err := jsonv.Parse(text)
	s, past := newStore(), history{}
	if err != nil || past.decode("", input) != nil {
		t.Fatal("the input is refused")
	}
	s.put(record{id: "a", input: past.messages, output: past.messages, tools: past.added}, maxStoreBytes)
	past = history{}
	runtime.GC()
	if source.Value() != nil || len(s.get("a").input) != 5 {
		t.Error("the record is incomplete, or holds the request's text")
	}
}

func TestLimitOnWhatARequestRecalls(t *testing.T) {
	d, half := New(), idem.Message{Role: idem.Assistant, Reasoning: strings.Repeat("x", maxStoreBytes/2)}
	d.store.put(record{id: "resp_a", output: []idem.Message{half}}, maxStoreBytes)
	for body, refused := range map[string]bool{
		`{"input": [{"id": "rs_a_0"}]}`:                                   false,
		`{"input": [{"id": "rs_a_0"}, {"id": "rs_a_0"}]}`:                 true,
		`{"input": [{"id": "rs_a_0"}], "previous_response_id": "resp_a"}`: true,
	} {
		if _, err := apitest.Decode(d, body); (err != nil) != refused || refused && api.AsError(err).Status != http.StatusBadRequest {
			t.Errorf("%s gave %v", body, err)
		}
	}
}

// If each tool were compared with each reference, this would outlast the test's timeout.
func TestManyAllowedTools(t *testing.T) {
	const n = 400_000
	named := func(name string) jsonv.Value {
		return jsonv.NewObject(jsonv.Member{Key: "name", Value: jsonv.NewString(name)})
	}
	tools := append(slices.Repeat([]idem.Tool{{Name: "a"}}, n), idem.Tool{Name: "c", Namespace: "d"})
	allowed := append(slices.Repeat([]jsonv.Value{named("b")}, n), named("c"))
	kept, _, err := decodeToolChoice(jsonv.NewObject(
		jsonv.Member{Key: "type", Value: jsonv.NewString("allowed_tools")},
		jsonv.Member{Key: "mode", Value: jsonv.NewString("auto")},
		jsonv.Member{Key: "tools", Value: jsonv.NewArray(allowed...)},
	), tools)
	if err != nil || len(kept) != 1 || kept[0].Name != "c" {
		t.Errorf("kept %d tools, %v", len(kept), err)
	}
}

func TestLongNamespaceIsRefusedBeforeItsMembersAreRead(t *testing.T) {
	_, err := apitest.Decode(New(), `{"input": "a", "tools": [{"type": "namespace", "name": "`+strings.Repeat("a", 257)+`", "tools": [{}]}]}`)
	if err == nil || !strings.Contains(err.Error(), "tools[0].name is longer") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"instructions": "a", "input": [{"role": "user", "content": [{"type": "input_text", "text": "b"}]}, {"type": "reasoning", "summary": [{"text": "c"}]},
		{"type": "custom_tool_call", "name": "d", "input": "e"}, {"type": "function_call_output", "output": "f"}, {"id": "msg_a_0"}],
		"tools": [{"type": "namespace", "name": "g", "tools": [{"type": "custom", "name": "d"}]}],
		"tool_choice": {"type": "custom", "name": "d"}, "text": {"format": {"type": "json_object"}}}`)
	f.Add(`{"previous_response_id": "resp_a"}`)
	d := New()
	d.store.put(record{id: "resp_a", output: []idem.Message{{Role: idem.Assistant}}}, maxStoreBytes)
	f.Fuzz(func(t *testing.T, body string) {
		request, err := apitest.Decode(d, body)
		if err != nil && api.AsError(err).Status == http.StatusInternalServerError || err == nil && len(request.Conversation.Messages) == 0 {
			t.Errorf("got %+v, %v", request, err)
		}
	})
}
