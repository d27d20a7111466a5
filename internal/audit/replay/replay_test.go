package replay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/audit/client"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/server"
)

var shape = Shape{Seed: 1, Agents: 3, Turns: 36, SystemWords: 20, ResultWords: 8, MaxTokens: 4, PruneEvery: 4}

func written(t testing.TB, trace *Trace) string {
	t.Helper()
	var out bytes.Buffer
	if err := trace.Write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestBuiltinTraceIsSeededAndReadsBack(t *testing.T) {
	trace, other := Generate(shape), shape
	other.Seed++
	text := written(t, trace)
	if text != written(t, Generate(shape)) || text == written(t, Generate(other)) {
		t.Error("the trace does not follow from its seed alone")
	}
	for _, want := range []string{`"replace"`, `"tool_calls"`, `"role":"tool"`, `"tools"`} {
		if !strings.Contains(text, want) {
			t.Errorf("the trace has no %s", want)
		}
	}
	got, err := Parse([]byte(strings.ReplaceAll(text, "\n", "\r\n \r\n")))
	if err != nil || !reflect.DeepEqual(got, trace) {
		t.Errorf("it reads back differently: %v", err)
	}
}

// Users keep traces like this one, which has every field, so it is never changed.
func TestFormat1IsReadAndWrittenAsReleased(t *testing.T) {
	text, err := os.ReadFile(filepath.Join("testdata", "format1.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	trace, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if got := written(t, trace); got != strings.ReplaceAll(string(text), "\r", "") { // git may add those on Windows
		t.Errorf("it is now written as\n%s", got)
	}
	histories := map[string][]client.Message{}
	for _, turn := range trace.Turns {
		histories[turn.Agent], _ = turn.apply(histories[turn.Agent])
	}
	want := map[string][]client.Message{
		"a": {{Role: "system", Content: "One file."}, {Role: "user", Content: "Read it."}},
		"b": {{Role: "developer", Content: "<Grüße>"}},
	}
	if !reflect.DeepEqual(histories, want) {
		t.Errorf("it now leads to %+v", histories)
	}
}

const (
	header = `{"idem_trace":1}` + "\n"
	hello  = `{"agent":"a","append":[{"role":"user","content":"hi"}],"max_tokens":1}` + "\n"
)

func TestBadTracesNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "no turns",
		hello:                                   "line 1: a trace must start",
		`{"idem_trace":2,"new":1}`:              "line 1: the trace has version 2",
		header + "\n" + `{"agent":`:             "line 3: unexpected EOF",
		header + `[1]`:                          "line 2: a line must hold a JSON object",
		header + `{"agent":1}`:                  "line 2: agent cannot be a JSON number",
		header + `{"agent":"a","max_token":1}`:  `line 2: unknown field "max_token"`,
		header + `{"agent":"a"} {}`:             "line 2: text follows",
		header + `{"max_tokens":1}`:             "line 2: agent is missing",
		header + `{"agent":"a"}`:                "line 2: max_tokens",
		header + `{"agent":"a","max_tokens":1}`: "line 2: the history is empty",
		header + strings.Replace(hello, "user", "robot", 1):                `line 2: a role is "robot"`,
		header + hello + `{"agent":"a","keep":2,"max_tokens":1}`:           "line 3: keep is 2, but the history has 1",
		header + hello + `{"agent":"a","replace":{"1":{}},"max_tokens":1}`: "line 3: replace names message 1",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(header + hello + `{"agent":"a","keep":1,"replace":{"0":{"role":"user"}},"max_tokens":1}`)
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := Parse([]byte(text))
		if err != nil {
			return
		}
		histories := map[string][]client.Message{}
		for _, turn := range trace.Turns {
			histories[turn.Agent], _ = turn.apply(histories[turn.Agent])
			if len(histories[turn.Agent]) == 0 {
				t.Fatal("a turn without messages was accepted")
			}
		}
	})
}

func play(t *testing.T, handler http.Handler, trace *Trace, opts Options) (*Report, error) {
	t.Helper()
	srv := httptest.NewServer(handler)
	defer srv.Close()
	c, err := client.Connect(t.Context(), srv.URL, "", "")
	if err != nil {
		t.Fatal(err)
	}
	return Run(t.Context(), c, trace, opts)
}

// fake counts 100 tokens for each message, and reports the cached tokens that it is given, in turn.
type fake struct {
	answer string
	cached []int

	mu       sync.Mutex
	requests []string
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Messages []client.Message }
	if json.NewDecoder(r.Body).Decode(&request) != nil {
		http.NotFound(w, r)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	details := "null"
	if turn := len(f.requests); turn < len(f.cached) {
		details = fmt.Sprintf(`{"cached_tokens":%d}`, f.cached[turn])
	} else if f.cached != nil {
		http.Error(w, "out of memory", http.StatusInternalServerError)
		return
	}
	f.requests = append(f.requests, fmt.Sprint(request.Messages))
	fmt.Fprintf(w, `{"choices":[{"message":{"content":%q}}],"usage":{"prompt_tokens":%d,"completion_tokens":1,"prompt_tokens_details":%s}}`,
		f.answer, 100*len(request.Messages), details)
}

func TestRecomputationIsCounted(t *testing.T) {
	const more = `"append":[{"role":"assistant"},{"role":"user"}],"max_tokens":1}` + "\n"
	trace, err := Parse([]byte(`{"idem_trace":1,"system":"S"}` + "\n" + hello + // 200 tokens
		`{"agent":"a",` + more + // 400, of which 200 could be reused
		`{"agent":"a",` + more + // 600, 400
		`{"agent":"a","replace":{"3":{"role":"assistant"}},` + more + // 800, 400
		`{"agent":"a",` + more + // 1000, 800
		`{"agent":"a","keep":0,"append":[{"role":"user"}],"max_tokens":2}`)) // 200, 0
	if err != nil {
		t.Fatal(err)
	}
	report, err := play(t, &fake{cached: []int{0, 197, 0, 450, 100, 0}}, trace, Options{Concurrency: 2})
	if err != nil {
		t.Fatal(err)
	}
	want := Cache{CachedTokens: 747, ComputedTokens: 2453, LaterTurns: 4, RecomputedTokens: 3 + 400 + 700, FromStart: 1, FromStartShare: 0.25, LostHistory: 2}
	if *report.Cache != want || report.ShortAnswers != 1 {
		t.Errorf("got %+v and %d short answers, want %+v and 1", *report.Cache, report.ShortAnswers, want)
	}
	if _, err = play(t, &fake{cached: []int{0}}, trace, Options{Concurrency: 2}); err == nil || !strings.Contains(err.Error(), `turn 2 of "a": the server answered 500`) {
		t.Errorf("a failed turn gave %v", err)
	}
}

func TestServersGetTheSameWorkUnlessAnswersAreFedBack(t *testing.T) {
	work := func(answer string, opts Options) []string {
		f := &fake{answer: answer}
		if report, err := play(t, f, Generate(shape), opts); err != nil || report.Cache != nil || len(f.requests) != shape.Turns {
			t.Fatalf("got %+v and %v from a server that tells nothing of its cache", report, err)
		}
		return slices.Sorted(slices.Values(f.requests))
	}
	if !slices.Equal(work("one", Options{Concurrency: 1}), work("two", Options{Concurrency: 3})) {
		t.Error("the requests depend on the answers or the concurrency")
	}
	if fed := work("noise", Options{Concurrency: 3, FeedBack: true}); !strings.Contains(strings.Join(fed, ""), "noise") {
		t.Error("the answers were not fed back")
	}
}

func TestPercentile(t *testing.T) {
	ten := []float64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	if got := []float64{percentile(ten, 50), percentile(ten, 90), percentile(ten[:1], 90)}; !slices.Equal(got, []float64{5, 9, 1}) {
		t.Errorf("got %v", got)
	}
}

func TestHybridRecomputesNothingButNewTokens(t *testing.T) {
	model, err := idem.Load(t.Context(), modeltest.Qwen35.GGUF(), idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	srv := server.New(server.Options{})
	srv.SetModel(model)
	for _, form := range client.Forms() {
		report, err := play(t, srv, Generate(shape), Options{Concurrency: 3, Form: form})
		if err != nil {
			t.Fatal(err)
		}
		c := report.Cache
		if c.LaterTurns != shape.Turns-shape.Agents || c.LostHistory > 0 || c.RecomputedTokens > c.LaterTurns || report.GeneratedTokens != shape.Turns*shape.MaxTokens {
			t.Errorf("%s: got %+v, %+v", form, report, c)
		}
	}
}
