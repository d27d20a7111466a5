package server

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// post calls the handler without a socket, so that what it does is over when it returns.
func (s *site) post(path string, body io.Reader) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "http://localhost"+path, body))
	return w
}

func TestRequestsPassAtEachLimitAndAreRefusedPastIt(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{ChatTemplate: "{% for m in messages %}{{ m.content }}{% endfor %}"})
	chat := func(format string, fill func(n int) string) func(int) string {
		return func(n int) string { return `{"max_tokens": 1, ` + hello + ", " + fmt.Sprintf(format, fill(n)) + "}" }
	}
	number := func(n int) string { return fmt.Sprint(n) }
	letters := func(n int) string { return strings.Repeat("a", n) }
	list := func(item string) func(int) string { return func(n int) string { return many(n, item) } }
	nested := func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) }
	const count = messagesPath + "/count_tokens"
	for _, c := range []struct {
		path  string
		limit int
		body  func(n int) string
	}{
		{chatPath, idem.MaxChoices, chat(`"n": %s`, number)},
		{chatPath, idem.MaxTopLogprobs, chat(`"logprobs": true, "top_logprobs": %s`, number)},
		{chatPath, idem.MaxStops, chat(`"stop": %s`, list(`"#"`))},
		{messagesPath, idem.MaxStops, chat(`"stop_sequences": %s`, list(`"#"`))},
		{chatPath, idem.MaxStopBytes, chat(`"stop": %q`, letters)},
		{chatPath, idem.MaxSaltBytes, chat(`"cache_salt": %q`, letters)},
		{chatPath, jsonv.MaxDepth, chat(`"chat_template_kwargs": %s`, nested)},
		{"/apply-template", maxTools, chat(`"tools": %s`, list(`{"function": {"name": "f#"}}`))},
		{count, maxTools, chat(`"tools": %s`, list(`{"name": "f#"}`))},
		{"/apply-template", maxMessages, func(n int) string { return `{"messages": ` + many(n, `{"role": "user", "content": "a"}`) + "}" }},
		{completionPath, idem.MaxChoices, func(n int) string { return `{"max_tokens": 1, "prompt": ` + many(n, "[#]") + "}" }},
		{"/tokenize", api.MaxValues, func(n int) string { return `{"content": "a", "more": ` + many(n-2, "0") + "}" }},
	} {
		if r := s.send(c.path, c.body(c.limit)); r.status != http.StatusOK {
			t.Errorf("%s, %.120s: status %d with %s", c.path, c.body(c.limit), r.status, r.body)
		}
		r := s.send(c.path, c.body(c.limit+1))
		reply := parse(t, r.body)
		if r.status != http.StatusBadRequest || !strings.Contains(textAt(reply, "error.message"), number(c.limit)) ||
			at(reply, "error.type") != "invalid_request_error" || (at(reply, "type") == "error") != strings.HasPrefix(c.path, messagesPath) {
			t.Errorf("%s, %.120s: status %d with %s", c.path, c.body(c.limit+1), r.status, r.body)
		}
	}
}

func TestBodyLimit(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	body := strings.Repeat(" ", maxBodyBytes) + short
	// The second hides its length.
	for path, reader := range map[string]io.Reader{messagesPath: strings.NewReader(body), chatPath: io.MultiReader(strings.NewReader(body))} {
		if w := s.post(path, reader); w.Code != http.StatusRequestEntityTooLarge || !strings.Contains(w.Body.String(), `"request_too_large"`) {
			t.Errorf("status %d with %s", w.Code, w.Body)
		}
	}
	s.expectNothingHeld()
}

func TestTemplateThatNeverEndsIsARefusal(t *testing.T) {
	const template = `{% macro again() %}{{ again() }}{% endmacro %}
		{% for m in messages %}{{ m.content }}{% if m.content == "hello" %}{{ again() }}{% endif %}{% endfor %}`
	s := newSite(t, Options{}, idem.Options{ChatTemplate: template})
	if r := s.send(chatPath, "{"+hello+"}"); r.status != http.StatusBadRequest || !strings.Contains(r.body, "limit exceeded") {
		t.Errorf("got %+v", r)
	}
}

func TestHeaderLimit(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	s.url = listen(t, s.Server)
	for size, status := range map[int]int{maxHeaderBytes / 2: http.StatusOK, 2 * maxHeaderBytes: http.StatusRequestHeaderFieldsTooLarge} {
		if r := s.send("/health", "", "Padding", strings.Repeat("a", size)); r.status != status {
			t.Errorf("%d bytes gave %+v", size, r)
		}
	}
}
