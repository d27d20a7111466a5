package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine/script"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

const (
	chatPath       = "/v1/chat/completions"
	completionPath = "/v1/completions"
	hello          = `"messages": [{"role": "user", "content": "hello"}]`
	short          = `{"prompt": "a", "max_tokens": 2}`
	endless        = `{"prompt": "a", "max_tokens": -1, "ignore_eos": true, "stream": true, "logprobs": 20}`
)

// site is a server on loopback with a tiny hybrid model, whose template has tools and reasoning.
type site struct {
	*Server
	t     testing.TB
	model *idem.Model
	url   string
	log   lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newSite(t testing.TB, opts Options, load idem.Options) *site {
	t.Helper()
	s := newLoadingSite(t, opts, load)
	s.SetModel(s.model)
	return s
}

func newLoadingSite(t testing.TB, opts Options, load idem.Options) *site {
	t.Helper()
	template, err := os.ReadFile("../internal/text/chat/testdata/tags.jinja")
	if err != nil {
		t.Fatal(err)
	}
	s := &site{t: t}
	opts.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	load.Threads, load.CacheDisk, load.ChatTemplate, load.Logger = 1, -1, cmp.Or(load.ChatTemplate, string(template)), opts.Logger
	if s.model, err = idem.Load(t.Context(), modeltest.Qwen35.GGUF(), load); err != nil {
		t.Fatal(err)
	}
	s.Server = New(opts)
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if text := r.URL.Query().Get("script"); text != "" {
			r = r.WithContext(script.With(r.Context(), text))
		}
		s.ServeHTTP(w, r)
	}))
	s.url = listening.URL
	t.Cleanup(func() {
		if err := s.model.Close(); err != nil {
			t.Error(err)
		}
		listening.Close()
	})
	return s
}

// listen serves with the server's own limits on connections, which a site lacks, and returns the URL.
func listen(t *testing.T, s *Server) string {
	listening := httptest.NewUnstartedServer(nil)
	listening.Config = s.http
	listening.Start()
	t.Cleanup(listening.Close)
	return listening.URL
}

// many returns a JSON array of n items. An item's # becomes its index.
func many(n int, item string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", strconv.Itoa(i))
	}
	return "[" + strings.Join(items, ",") + "]"
}

// saying returns a path on which the model writes text.
func saying(path, text string) string { return path + "?script=" + url.QueryEscape(text) }

// open posts a body, or gets the path if there is none. headers are names and values in turn.
func (s *site) open(path, body string, headers ...string) *http.Response {
	s.t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	return response
}

type result struct {
	status int
	header http.Header
	body   string
}

func (s *site) send(path, body string, headers ...string) result {
	s.t.Helper()
	response := s.open(path, body, headers...)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return result{response.StatusCode, response.Header, string(data)}
}

// ask returns the JSON of a request that must succeed.
func (s *site) ask(path, body string) any {
	s.t.Helper()
	r := s.send(path, body)
	if r.status != http.StatusOK {
		s.t.Fatalf("status %d: %s", r.status, r.body)
	}
	return parse(s.t, r.body)
}

func (s *site) chunks(path, body string) []any {
	s.t.Helper()
	r := s.send(path, body)
	events, ended := strings.CutSuffix(r.body, "\n\ndata: [DONE]\n\n")
	if !ended || r.header.Get("Content-Type") != "text/event-stream" {
		s.t.Fatalf("not a whole stream: %s", r.body)
	}
	var chunks []any
	for event := range strings.SplitSeq(events, "\n\n") {
		chunks = append(chunks, parse(s.t, strings.TrimPrefix(event, "data: ")))
	}
	return chunks
}

// pauseEngine holds up the step loop, with one request running, until the returned function is called.
func (s *site) pauseEngine() (resume func()) {
	s.t.Helper()
	rows, sink := io.Pipe()
	stream, err := s.model.Generate(s.t.Context(), []int32{1}, idem.Settings{MaxTokens: 1, Logits: sink})
	if err != nil {
		s.t.Fatal(err)
	}
	if _, err := rows.Read(make([]byte, 1)); err != nil {
		s.t.Fatal(err)
	}
	resume = sync.OnceFunc(func() {
		_ = rows.Close()
		_, _ = stream.Wait() // it fails, since nobody took its logits
	})
	s.t.Cleanup(resume)
	return resume
}

// awaitLog waits for the line that follows a reply. The test's timeout is its limit.
func (s *site) awaitLog(text string) string {
	for !strings.Contains(s.log.String(), text) {
		time.Sleep(5 * time.Millisecond)
	}
	return s.log.String()
}

func parse(t testing.TB, text string) (v any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return v
}

// at follows a path such as "choices.0.text", and gives nil where it leads nowhere.
func at(v any, path string) any {
	for step := range strings.SplitSeq(path, ".") {
		list, _ := v.([]any)
		object, _ := v.(map[string]any)
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			v = list[i]
		} else {
			v = object[step]
		}
	}
	return v
}

func expect(t *testing.T, v any, want map[string]any) {
	t.Helper()
	for path, value := range want {
		if number, ok := value.(int); ok {
			value = float64(number)
		}
		if got := at(v, path); got != value {
			t.Errorf("%s is %#v, want %#v", path, got, value)
		}
	}
}
