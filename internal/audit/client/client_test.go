package client

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestCountsAreReadFromUsageOrTimings(t *testing.T) {
	for name, tt := range map[string]struct {
		fields  string
		cached  int
		reports bool
	}{
		"usage":              {`"usage":{"prompt_tokens":10,"prompt_tokens_details":{"cached_tokens":7}}`, 7, true},
		"timings":            {`"timings":{"prompt_n":3,"cache_n":7}`, 7, true},
		"only what was done": {`"usage":{"prompt_tokens":10},"timings":{"prompt_n":3}`, 7, true},
		"a miss":             {`"usage":{"prompt_tokens":10,"prompt_tokens_details":{"cached_tokens":0}}`, 0, true},
		"neither":            {`"usage":{"prompt_tokens":10,"prompt_tokens_details":null}`, 0, false},
	} {
		a, err := readAnswer(strings.NewReader(`{"choices":[{"text":"x"}],`+tt.fields+`}`), false, time.Now())
		if err != nil || a.PromptTokens != 10 || a.CachedTokens != tt.cached || a.ReportsCache != tt.reports {
			t.Errorf("%s: got %+v, %v", name, a, err)
		}
	}
}

const stream = ": ping\r\n\r\n" + `data: {"choices":[{"delta":{"role":"assistant","content":null}}]}

data: {"choices":[{"delta":{"reasoning_content":"hm"}}]}

data:{"choices":[{"delta":{"content":"a"},"logprobs":{"content":[{"token":"a","logprob":-1,"top_logprobs":[{"token":"b","logprob":-2}]}]}}]}

data: {"choices":[{"delta":{"tool_calls":[{"id":"1","function":{"name":"f","arguments":"{}"}}]},"finish_reason":"stop","logits_digest":"d"}]}

data: {"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":3}}

data: [DONE]
`

func TestStreamIsFolded(t *testing.T) {
	got, err := readAnswer(strings.NewReader(stream), true, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	want := &Answer{
		Text: "a", Reasoning: "hm", Calls: "f{}", Digest: "d", Tokens: []Token{{"a", -1, []Token{{Text: "b", Logprob: -2}}}},
		PromptTokens: 5, GeneratedTokens: 3, FirstToken: got.FirstToken,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRoleChunkIsNotTheFirstToken(t *testing.T) {
	f := &folder{began: time.Now().Add(-time.Second)}
	if err := f.add([]byte(`{"choices":[{"delta":{"role":"assistant","content":""}}]}`)); err != nil || f.answer.FirstToken != 0 {
		t.Fatalf("after the role: %v, %v", f.answer.FirstToken, err)
	}
	if err := f.add([]byte(`{"choices":[{"delta":{"content":"a"}}]}`)); err != nil || f.answer.FirstToken == 0 {
		t.Fatalf("after text: %v, %v", f.answer.FirstToken, err)
	}
}

func TestBrokenStreamsAreErrors(t *testing.T) {
	for body, want := range map[string]string{
		`data: {"choices":[{"delta":{"content":"a"}}]}`:      "ended before",
		`data: {"error":{"message":"out of\u001b\nmemory"}}`: "failed: out of memory",
		`error: {"message":"no slot"}`:                       "failed: no slot",
		`data: <html>`:                                       "not that of an OpenAI-compatible server",
		`data: [DONE]`:                                       "no choices",
	} {
		if _, err := readAnswer(strings.NewReader(body), true, time.Now()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

func TestClientSendsKeyAndModelAndWaitsWhenBusy(t *testing.T) {
	var tries atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer key":
			http.Error(w, `{"error":{"message":"wrong key"}}`, http.StatusUnauthorized)
		case r.URL.Path == "/v1/models":
			fmt.Fprint(w, `{"data":[{"id":"first"},{"id":"second"}]}`)
		case tries.Add(1) == 1:
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			var request wireRequest
			_ = json.NewDecoder(r.Body).Decode(&request)
			fmt.Fprintf(w, `{"choices":[{"text":%q}]}`, r.URL.Path+" "+request.Model+" "+request.Prompt)
		}
	}))
	defer server.Close()
	if _, err := Connect(t.Context(), server.URL, "", ""); err == nil || !strings.Contains(err.Error(), "wrong key; give its key with --api-key") {
		t.Errorf("without the key: %v", err)
	}
	if _, err := Connect(t.Context(), strings.TrimPrefix(server.URL, "http://"), "key", ""); err == nil || !strings.Contains(err.Error(), "not a server's URL") {
		t.Errorf("without a scheme: %v", err)
	}
	c, err := Connect(t.Context(), server.URL+"/v1/", "key", "")
	if err != nil {
		t.Fatal(err)
	}
	a, err := c.Complete(t.Context(), Request{Form: FormRaw, Messages: []Message{
		{Role: "system", Content: "S"},
		{Role: "user", Content: "U"},
		{Role: "assistant", Content: "A", ToolCalls: []ToolCall{Call("1", "f", "k", "v")}},
		{Role: "tool", Content: "T"},
	}})
	want := "/v1/completions first user:\nS\nU\n\nassistant:\nA\nf{\"k\":\"v\"}\n\nuser:\nT\n\nassistant:\n"
	if err != nil || a.Text != want {
		t.Errorf("got %+v, %v", a, err)
	}
}

func FuzzReadAnswer(f *testing.F) {
	f.Add(stream, true)
	f.Add(`{"choices":[{"text":"a","logprobs":{"tokens":["a","b"],"token_logprobs":[-1],"top_logprobs":[{"a":-1}]}}]}`, false)
	f.Fuzz(func(t *testing.T, body string, stream bool) {
		if a, err := readAnswer(strings.NewReader(body), stream, time.Now()); (a == nil) == (err == nil) {
			t.Errorf("got %v and %v", a, err)
		}
	})
}

func TestAServerThatStaysBusyIsARefusal(t *testing.T) {
	var tries atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tries.Add(1)
		w.Header().Set("Retry-After", "0")
		http.Error(w, "full", http.StatusTooManyRequests)
	}))
	defer server.Close()
	if _, err := Connect(t.Context(), server.URL, "", ""); err == nil || err.Error() != "the server answered 429: full" || tries.Load() != maxTries {
		t.Errorf("%v after %d tries", err, tries.Load())
	}
}
