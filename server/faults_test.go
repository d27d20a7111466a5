package server

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/openai"
)

func TestDisconnectCancels(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Parallel: 1})
	response := s.open(completionPath, endless)
	if _, err := response.Body.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	s.awaitLog("status=499")
	s.ask(completionPath, short)
	if stats := s.model.Stats(); stats.Cancelled != 1 {
		t.Errorf("%+v", stats)
	}
}

// stalledWriter is a client that takes nothing until it is released.
type stalledWriter struct {
	*httptest.ResponseRecorder
	reached, released chan struct{}
}

func (w stalledWriter) Write([]byte) (int, error) {
	close(w.reached)
	<-w.released
	return 0, io.ErrClosedPipe
}

func TestStalledClientHoldsUpNobody(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	w := stalledWriter{httptest.NewRecorder(), make(chan struct{}), make(chan struct{})}
	go s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "http://localhost"+completionPath, strings.NewReader(endless)))
	<-w.reached
	expect(t, s.ask(completionPath, `{"prompt": "b", "max_tokens": 300, "ignore_eos": true}`), map[string]any{"usage.completion_tokens": 300})
	close(w.released)
	s.awaitLog("status=499")
}

func TestClosingTheModelTellsStreams(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	response := s.open(completionPath, endless)
	defer response.Body.Close()
	if err := s.model.Close(); err != nil {
		t.Fatal(err)
	}
	body, err := io.ReadAll(response.Body)
	if err != nil || !strings.Contains(string(body), `"code":"shutting_down"`) || strings.Contains(string(body), `"finish_reason":"`) {
		t.Errorf("the stream ended with %q, %v", body[max(len(body)-300, 0):], err)
	}
}

// sendRaw writes text to a server of the test's own, and reads nothing.
func sendRaw(t *testing.T, url, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
	return conn
}

func rawHeader(target string, length int) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", target, length)
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Parallel: 1})
	s.timeouts.write = 20 * time.Millisecond
	// The echoes fill the socket's buffers sooner than a tiny model would.
	body := fmt.Sprintf(`{"prompt": %s, "echo": true, "n": 128, "max_tokens": -1, "ignore_eos": true, "stream": true}`,
		many(20_000, fmt.Sprint(s.model.Tokenize("<|endoftext|>", false)[0])))
	sendRaw(t, s.url, rawHeader("POST "+completionPath, len(body))+body)
	s.awaitLog("status=499")
	s.timeouts.write = defaultTimeouts.write
	s.ask(completionPath, short)
}

func TestSilentConnectionsAreClosed(t *testing.T) {
	const soon, never = 20 * time.Millisecond, time.Hour
	model := newLoadingSite(t, Options{}, idem.Options{}).model
	for _, c := range []struct {
		header, body, idle time.Duration
		sent, status       string
	}{
		{soon, never, never, "GET /health HTTP/1.1\r\n", ""},
		{never, never, soon, rawHeader("GET /health", 0), "HTTP/1.1 200"},
		{never, soon, never, rawHeader("POST "+completionPath, 100), "HTTP/1.1 400"},
		{never, soon, never, rawHeader("POST /nowhere", 100), "HTTP/1.1 404"},
		{never, soon, never, rawHeader("POST //redirected", 100), "HTTP/1.1 30"},
		{never, soon, never, rawHeader("OPTIONS *", 100), "HTTP/1.1 400"},
	} {
		s := newServer(Options{}, timeouts{header: c.header, body: c.body, idle: c.idle, write: never})
		s.SetModel(model)
		// The server closes the connection, or the test times out.
		if reply, _ := io.ReadAll(sendRaw(t, listen(t, s), c.sent)); !strings.HasPrefix(string(reply), c.status) {
			t.Errorf("%q gave %q", c.sent, reply)
		}
	}
}

// faultyDialect is Completions, but panics while it decodes a plain request or in the middle of a stream.
type faultyDialect struct{ openai.Completions }

type faultyEncoder struct{ api.Encoder }

func (faultyEncoder) Event(*api.EventWriter, idem.Event) { panic("planted") }

func (d faultyDialect) Decode(f *api.Fields) *api.Request {
	request := d.Completions.Decode(f)
	if !request.Stream {
		panic("planted")
	}
	sound := request.NewEncoder
	request.NewEncoder = func(x *api.Exchange) api.Encoder { return faultyEncoder{sound(x)} }
	return request
}

func TestPanicFailsOneRequestVisibly(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{Parallel: 1})
	s.mux.Handle("/faulty", s.handler(generation("/faulty", faultyDialect{})))
	if r := s.send("/faulty", short); r.status != http.StatusInternalServerError || !strings.Contains(r.body, "server_error") {
		t.Errorf("a panic gave %+v", r)
	}
	stream := s.open("/faulty", `{"prompt": "a", "echo": true, "max_tokens": -1, "ignore_eos": true, "stream": true}`)
	defer stream.Body.Close()
	if body, err := io.ReadAll(stream.Body); err == nil {
		t.Errorf("a stream that broke ended cleanly, after %q", body)
	}
	s.awaitLog("faultyEncoder.Event")
	s.ask(completionPath, short) // the only place in a pass is free again
}
