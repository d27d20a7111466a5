package agents

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine/script"
	"github.com/idem-llm/idem/server"
)

const apiKey = "test-key"

// exchange is one request for an answer.
type exchange struct {
	request, reply string
	headers        string
	hasTools       bool // which an agent's side requests, such as for a title, do not
	prompt, cached int
}

// site is a real server and engine on loopback, which records what agents ask of it.
type site struct {
	t        *testing.T
	url      string
	folder   string
	load     idem.Options
	stop     func()
	override string                 // JSON fields that replace those of each request
	author   func(*exchange) string // if set, decides what the model writes
	// overstated makes /v1/models promise the largest context, so that an agent runs into the real one.
	overstated bool

	mu        sync.Mutex
	exchanges []exchange
}

func newSite(t *testing.T, context int) *site {
	s := &site{t: t, folder: writeModel(t), override: "{}"}
	s.load = idem.Options{Threads: 1, Context: context, CacheDir: t.TempDir(), ChatTemplate: readFile(t, publicTemplate)}
	s.start()
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *site) start() {
	model, err := idem.Load(s.t.Context(), s.folder, s.load)
	check(s.t, err)
	inner := server.New(server.Options{APIKey: apiKey})
	inner.SetModel(model)
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/v1/messages" || path == "/v1/responses" || path == "/v1/chat/completions":
			s.answer(inner, w, r)
		case path == "/v1/models" && s.overstated:
			fmt.Fprintf(w, `{"data": [{"id": %q, "max_model_len": 200000}]}`, model.Info().Name)
		default:
			inner.ServeHTTP(w, r)
		}
	}))
	s.url, s.stop = listening.URL, func() {
		listening.Close()
		check(s.t, model.Close())
	}
}

// restart leaves the new server nothing but the disk tier.
func (s *site) restart() {
	s.stop()
	s.start()
}

var timings = regexp.MustCompile(`"prompt_n":(\d+),"cache_n":(\d+)`)

func (s *site) answer(inner http.Handler, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	var fields, override map[string]json.RawMessage
	if err != nil || json.Unmarshal(body, &fields) != nil || json.Unmarshal([]byte(s.override), &override) != nil {
		s.t.Errorf("unreadable request: %v, %.200q", err, body)
		return
	}
	x := exchange{request: string(body), headers: fmt.Sprint(r.Header), hasTools: len(fields["tools"]) > len("null")}
	if len(override) > 0 {
		maps.Copy(fields, override)
		body, _ = json.Marshal(fields) // it was just parsed
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))

	// One at a time, so that an agent's next request finds this one recorded.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.author != nil {
		r = r.WithContext(script.With(r.Context(), s.author(&x)))
	}
	copied := &copyingWriter{ResponseWriter: w}
	inner.ServeHTTP(copied, r)
	x.reply = copied.text.String()
	if m := timings.FindStringSubmatch(x.reply); m != nil {
		computed, _ := strconv.Atoi(m[1])
		x.cached, _ = strconv.Atoi(m[2])
		x.prompt = computed + x.cached
		s.t.Logf("request %d: tools %t, prompt %d, cached %d", len(s.exchanges), x.hasTools, x.prompt, x.cached)
	} else {
		s.t.Logf("request %d failed: …%s", len(s.exchanges), x.reply[max(len(x.reply)-300, 0):])
	}
	name := filepath.Join(s.t.ArtifactDir(), fmt.Sprintf("%02d.txt", len(s.exchanges)))
	if err := os.WriteFile(name, []byte(x.request+"\n\n"+x.reply), 0o600); err != nil {
		s.t.Error(err)
	}
	s.exchanges = append(s.exchanges, x)
}

func (s *site) requests() []exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.exchanges)
}

// turns returns the answered requests of the agent's main conversation.
func (s *site) turns() []exchange {
	return slices.DeleteFunc(s.requests(), func(x exchange) bool { return !x.hasTools || x.prompt == 0 })
}

type copyingWriter struct {
	http.ResponseWriter
	text bytes.Buffer
}

func (w *copyingWriter) Write(p []byte) (int, error) {
	w.text.Write(p)
	return w.ResponseWriter.Write(p)
}

func (w *copyingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
