package verify

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/assemble/drivertest"
	"github.com/idem-llm/idem/internal/audit/client"
	"github.com/idem-llm/idem/internal/backend/cpu"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

var small = Options{MaxTokens: 4, LongWords: 60}

// fake is a server whose answer is a hash of the prompt, with a cache of a byte to the token.
type fake struct {
	neverCaches, alwaysCaches, hidesCounts, silent bool
	refuses                                        string       // a field
	whenWarm                                       func(*reply) // spoils an answer that used the cache

	mu      sync.Mutex
	prompts map[string][]string // by salt
}

type reply struct {
	text, digest   string
	logprob, rival float64
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var fields map[string]json.RawMessage
	if json.NewDecoder(r.Body).Decode(&fields) != nil {
		http.NotFound(w, r)
		return
	}
	if fields[f.refuses] != nil {
		http.Error(w, "unknown field "+f.refuses, http.StatusBadRequest)
		return
	}
	prompt, cached := string(fields["messages"]), 0
	if f.alwaysCaches {
		cached = f.find("", prompt)
	} else if !f.neverCaches && string(fields["cache_prompt"]) != "false" {
		cached = f.find(string(fields["cache_salt"]), prompt)
	}
	a := reply{text: fmt.Sprint(crc32.ChecksumIEEE([]byte(prompt))), digest: "abc", logprob: -0.5, rival: -2}
	if cached > 0 && f.whenWarm != nil {
		f.whenWarm(&a)
	}
	choice := fmt.Sprintf(`{"message":{"content":%q},"logits_digest":%q,"logprobs":{"content":[{"token":"t","logprob":%v,`+
		`"top_logprobs":[{"token":"u","logprob":%v}]}]}}`, a.text, a.digest, a.logprob, a.rival)
	details := fmt.Sprintf(`{"cached_tokens":%d}`, cached)
	if f.hidesCounts {
		details = "null"
	}
	if f.silent {
		choice = "{}"
	}
	fmt.Fprintf(w, `{"choices":[%s],"usage":{"prompt_tokens":%d,"prompt_tokens_details":%s}}`, choice, len(prompt), details)
}

func (f *fake) find(salt, prompt string) (cached int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, old := range f.prompts[salt] {
		for cached < min(len(old), len(prompt)) && old[:cached+1] == prompt[:cached+1] {
			cached++
		}
	}
	f.prompts[salt] = append(f.prompts[salt], prompt)
	return cached
}

func verdicts(r *Report) string {
	var words []string
	for _, arm := range r.Arms {
		words = append(words, string(arm.Verdict))
	}
	return strings.Join(words, " ")
}

func printed(t *testing.T, r *Report) string {
	t.Helper()
	var out strings.Builder
	if err := r.Print(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestServerIsJudged(t *testing.T) {
	const holds, differs, unused = "reference pass pass pass", "reference FAIL FAIL FAIL", "reference inconclusive inconclusive pass"
	for name, tt := range map[string]struct {
		server         *fake
		verdicts, says string
	}{
		"exact":             {&fake{}, holds, "Every answer is identical"},
		"other text":        {&fake{whenWarm: func(r *reply) { r.text = "x" }}, differs, `case brief, round 2: text from character 1 is "x"`},
		"other last bit":    {&fake{whenWarm: func(r *reply) { r.logprob = -0.50000006 }}, differs, "token 1 has log-probability -0.50000006, cold -0.5"},
		"other alternative": {&fake{whenWarm: func(r *reply) { r.rival = -3 }}, differs, "token 1 has other alternatives"},
		"other digest":      {&fake{whenWarm: func(r *reply) { r.digest = "abd" }}, differs, `logits digest "abd"`},
		"never caches":      {&fake{neverCaches: true}, unused, "never hit the cache"},
		"hides its counts":  {&fake{hidesCounts: true}, unused, "does not report cached tokens"},
		"always caches":     {&fake{alwaysCaches: true}, "inconclusive pass pass pass", "could not be turned off"},
		"says nothing":      {&fake{silent: true}, "inconclusive inconclusive inconclusive inconclusive", "the answers are empty"},
		"takes no tools":    {&fake{refuses: "tools"}, holds, "in the chat form"},
		"takes no logprobs": {&fake{refuses: "logprobs"}, holds, "unknown field logprobs"},
	} {
		t.Run(name, func(t *testing.T) {
			tt.server.prompts = map[string][]string{}
			server := httptest.NewServer(tt.server)
			defer server.Close()
			c, err := client.Connect(t.Context(), server.URL, "", "")
			if err != nil {
				t.Fatal(err)
			}
			report, err := Server(t.Context(), c, small)
			if err != nil {
				t.Fatal(err)
			}
			table := printed(t, report)
			if verdicts(report) != tt.verdicts || !strings.Contains(table, tt.says) || (report.Err() == nil) != (tt.verdicts == holds) {
				t.Errorf("want %q and %q, got error %v and\n%s", tt.verdicts, tt.says, report.Err(), table)
			}
		})
	}
}

func loader(t *testing.T, path string) func(idem.Options) (*idem.Model, error) {
	return func(opts idem.Options) (*idem.Model, error) { return idem.Load(t.Context(), path, opts) }
}

func TestModelKeepsThePromise(t *testing.T) {
	bare := modeltest.Qwen35Odd.Copy(t)
	if err := os.Remove(filepath.Join(bare, "chat_template.jinja")); err != nil {
		t.Fatal(err)
	}
	for name, tt := range map[string]struct {
		path    string
		context int
		says    string
	}{
		"hybrid":        {modeltest.Qwen35.GGUF(), 0, "215/215 rows identical"},
		"small context": {modeltest.SmolLM.GGUF(), 160, "shortened to fit"},
		"no template":   {bare, 256, "in the raw form"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			report, err := Model(t.Context(), loader(t, tt.path), idem.Options{Threads: 1, Context: tt.context, CacheDir: dir}, small)
			if err != nil {
				t.Fatal(err)
			}
			available, _ := cpu.ISAs()
			if table := printed(t, report); report.Err() != nil || report.Cases < 12 || len(report.Arms) != 6+len(available) || !strings.Contains(table, tt.says) ||
				!strings.Contains(table, "digests of all logits") {
				t.Errorf("want a pass that says %q, got\n%s", tt.says, table)
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("%s was left behind", left[0].Name())
			}
		})
	}
}

// Without a disk tier, the second round of a case still finds the first in memory.
func TestRestartWithoutDiskIsInconclusive(t *testing.T) {
	report, err := Model(t.Context(), loader(t, modeltest.SmolLM.GGUF()), idem.Options{Threads: 1, Context: 160, CacheDisk: -1}, small)
	if err != nil {
		t.Fatal(err)
	}
	if err := report.Err(); err == nil || !strings.HasSuffix(err.Error(), "inconclusive: restarted") {
		t.Errorf("got %v and\n%s", err, printed(t, report))
	}
}

func TestADrafterThatNeverDraftsIsInconclusive(t *testing.T) {
	load := func(opts idem.Options) (*idem.Model, error) {
		opts.Draft = idem.DraftNone
		return idem.Load(t.Context(), modeltest.SmolLM.GGUF(), opts)
	}
	report, err := Model(t.Context(), load, idem.Options{Threads: 1, Context: 160}, small)
	if err != nil {
		t.Fatal(err)
	}
	if err := report.Err(); err == nil || !strings.HasSuffix(err.Error(), "inconclusive: draft ngram") {
		t.Errorf("got %v and\n%s", err, printed(t, report))
	}
}

func TestArmsChangeWhatTheyName(t *testing.T) {
	var seen []string
	load := func(opts idem.Options) (*idem.Model, error) {
		seen = append(seen, fmt.Sprintf("chunk %d", opts.Chunk), fmt.Sprintf("threads %d", opts.Threads), "isa "+opts.ISA, "draft "+opts.Draft)
		if opts.Chunk == oddChunk {
			opts.Quantize = "q8_0" // a planted fault: this arm computes other logits
		}
		return idem.Load(t.Context(), modeltest.SmolLM.Folder(), opts)
	}
	report, err := Model(t.Context(), load, idem.Options{Threads: 1, Context: 160}, small)
	if err != nil {
		t.Fatal(err)
	}
	if err := report.Err(); err == nil || !strings.HasSuffix(err.Error(), "cold ones in: chunk 13") {
		t.Errorf("got %v and\n%s", err, printed(t, report))
	}
	for _, arm := range report.Arms[4:] {
		if !slices.Contains(seen, arm.Name) {
			t.Errorf("no model was loaded with %s", arm.Name)
		}
	}
}

func TestADeviceIsComparedWithTheCPU(t *testing.T) {
	for _, wrong := range []bool{false, true} {
		t.Run(fmt.Sprint("wrong ", wrong), func(t *testing.T) {
			(&drivertest.Driver{List: drivertest.Cards(1 << 30), Wrong: wrong}).Register(t)
			report, err := Model(t.Context(), loader(t, modeltest.SmolLM.GGUF()), idem.Options{Threads: 1, Context: 160}, small)
			if err != nil {
				t.Fatal(err)
			}
			err = report.Err()
			if !strings.Contains(report.Subject, "fake:0") || (err != nil) != wrong || wrong && !strings.Contains(err.Error(), "in: device cpu") {
				t.Errorf("got %v and\n%s", err, printed(t, report))
			}
		})
	}
}
