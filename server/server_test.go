package server

import (
	"bufio"
	"cmp"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestUnavailableWhileLoading(t *testing.T) {
	s := newLoadingSite(t, Options{}, idem.Options{})
	for path, body := range map[string]string{"/health": "", completionPath: short} {
		if r := s.send(path, body); r.status != http.StatusServiceUnavailable || r.header.Get("Retry-After") == "" {
			t.Errorf("%s: %+v", path, r)
		}
	}
	s.SetModel(s.model)
	expect(t, s.ask("/health", ""), map[string]any{"status": "ok"})
}

func TestASecondModelTakesOverAndHasItsOwnMetrics(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	s.ask(completionPath, short)
	second, err := idem.Load(t.Context(), modeltest.Llama.GGUF(), idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	s.SetModel(second)
	expect(t, s.ask(completionPath, short), fields{"model": "llama", "system_fingerprint": second.Info().Fingerprint})
	expectText(t, s.send("/metrics", "").body, `idem_sequences_total{model="llama"} 1`,
		`idem_first_token_seconds_count{model="llama"} 1`, `idem_first_token_seconds_count{model="qwen35"} 1`)
}

func TestHealthFailsWithTheModel(t *testing.T) {
	weights, err := os.ReadFile(modeltest.Llama.GGUF())
	path := filepath.Join(t.TempDir(), "private.gguf")
	if err := cmp.Or(err, os.WriteFile(path, weights, 0o600)); err != nil {
		t.Fatal(err)
	}
	model, err := idem.Load(t.Context(), path, idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	s := newLoadingSite(t, Options{}, idem.Options{})
	s.SetModel(model)
	if err := os.WriteFile(path, append(weights, 0), 0o600); err != nil {
		t.Skipf("this system guards a file in use: %v", err)
	}
	answer, health := s.send(completionPath, short), s.send("/health", "")
	if answer.status != http.StatusInternalServerError || health.status != http.StatusServiceUnavailable || strings.Contains(health.body, "private") {
		t.Errorf("got %+v and then %+v", answer, health)
	}
}

func TestAPIKey(t *testing.T) {
	s := newSite(t, Options{APIKey: "sesame"}, idem.Options{})
	for _, c := range []struct {
		path    string
		headers []string
		status  int
	}{
		{"/health", nil, 200},
		{"/v1/models", nil, 401},
		{"/v1/models", []string{"Authorization", "Bearer sesam"}, 401},
		{"/v1/models", []string{"Authorization", "Basic sesame"}, 401},
		{"/v1/models", []string{"Authorization", "bearer sesame"}, 200},
		{"/v1/models", []string{"X-Api-Key", "sesame", "Authorization", "Bearer other"}, 200},
		{"/metrics", nil, 401},
	} {
		if r := s.send(c.path, "", c.headers...); r.status != c.status {
			t.Errorf("%s with %q: status %d, want %d", c.path, c.headers, r.status, c.status)
		}
	}
	if log := s.awaitLog("route=/metrics"); strings.Contains(log, "sesam") {
		t.Errorf("the log has a key:\n%s", log)
	}
}

// The names here are only header values: every request goes to the test's own server.
func TestHostAndOrigin(t *testing.T) {
	s := newSite(t, Options{AllowHosts: []string{"desk.test"}, AllowOrigins: []string{"https://app.test"}}, idem.Options{})
	for _, c := range []struct {
		host, origin string
		status       int
	}{
		{"localhost:1", "", 200}, {"[::1]:1", "", 200}, {"DESK.test", "", 200}, {"localhost:1", "http://localhost:1", 200},
		{"localhost:1", "https://app.test", 200},
		{"other.test:1", "", 403}, {"localhost.other.test", "", 403}, {"other.test", "http://other.test", 403},
		{"localhost:1", "http://localhost:2", 403}, {"localhost:1", "null", 403}, {"localhost:1", "https://app.test.other.test", 403},
	} {
		r := s.send(completionPath, short, "Host", c.host, "Origin", c.origin)
		shared := r.header.Get("Access-Control-Allow-Origin") != ""
		if r.status != c.status || shared != (c.origin == "https://app.test") {
			t.Errorf("%+v: status %d, shared %t", c, r.status, shared)
		}
	}
	preflight, w := httptest.NewRequest(http.MethodOptions, "http://localhost"+chatPath, nil), httptest.NewRecorder()
	preflight.Header.Set("Origin", "https://app.test")
	preflight.Header.Set("Access-Control-Request-Headers", "authorization")
	if s.ServeHTTP(w, preflight); w.Code != http.StatusOK || w.Header().Get("Access-Control-Allow-Headers") != "authorization" {
		t.Errorf("preflight: %d with %v", w.Code, w.Header())
	}
}

// closedListener has an address but never opens a socket.
type closedListener struct{ ip net.IP }

func (closedListener) Accept() (net.Conn, error) { return nil, net.ErrClosed }
func (closedListener) Close() error              { return nil }
func (l closedListener) Addr() net.Addr          { return &net.TCPAddr{IP: l.ip} }

func TestWarnsOfAnOpenServer(t *testing.T) {
	for _, c := range []struct {
		ip    net.IP
		key   string
		warns bool
	}{{net.IPv4zero, "", true}, {net.IPv4zero, "key", false}, {net.IPv6loopback, "", false}} {
		var log strings.Builder
		_ = New(Options{APIKey: c.key, Logger: slog.New(slog.NewTextHandler(&log, nil))}).Serve(closedListener{c.ip})
		if strings.Contains(log.String(), "no API key") != c.warns {
			t.Errorf("%+v logged %q", c, log.String())
		}
	}
}

func TestWaitingStreamIsKeptAliveAndFullQueueRefuses(t *testing.T) {
	s := newLoadingSite(t, Options{}, idem.Options{Parallel: 1, Queue: 1})
	s.timeouts.keepAlive = time.Millisecond
	s.SetModel(s.model)
	s.ask(completionPath, `{"prompt": ["a", "b"], "max_tokens": 1}`)
	resume := s.pauseEngine()
	for _, body := range []string{`{"prompt": "a", "n": 3}`, `{"prompt": ["a", "b", "c"]}`, `{"prompt": ["a", "b"], "n": 2}`} {
		if r := s.send(completionPath, body); r.status != http.StatusBadRequest || !strings.Contains(r.body, "--queue") {
			t.Errorf("%s can never be queued, but gave %+v", body, r)
		}
	}
	waiting := s.open(chatPath, `{`+hello+`, "stream": true, "max_tokens": 2}`)
	defer waiting.Body.Close()
	events := bufio.NewReader(waiting.Body)
	for alive := 0; alive < 3; {
		line, err := events.ReadString('\n')
		if err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(line, "data: ") && strings.Contains(line, `"delta":{}`) {
			alive++
		}
	}
	if r := s.send(completionPath, short); r.status != http.StatusTooManyRequests || r.header.Get("Retry-After") == "" {
		t.Errorf("a full queue gave %+v", r)
	}
	resume()
	if rest, err := io.ReadAll(events); err != nil || !strings.Contains(string(rest), `"completion_tokens":`) {
		t.Errorf("the stream went on with %q, %v", rest, err)
	}
}
