package main

import (
	"encoding/json"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/audit/replay"
	"github.com/idem-llm/idem/server"
)

func TestVerifyExitsWithItsVerdictAndSparesTheUsersCache(t *testing.T) {
	isolate(t)
	args := []string{"verify", tiny, "--threads", "1", "--context", "400"}
	if o := succeed(t, "", args...); !strings.Contains(o.stdout, "restarted") {
		t.Errorf("got %+v", o)
	}
	if files, _ := os.ReadDir(os.Getenv("HOME")); len(files) > 0 {
		t.Errorf("%s was written to the user's folders", files[0].Name())
	}
	o := command(t.Context(), "", append(args, "--cache-disk", "0")...)
	if o.status != 1 || !strings.Contains(o.stdout, "never hit the cache") {
		t.Errorf("without a disk tier: %+v", o)
	}
}

func TestVerifyAndReplayAgainstAServer(t *testing.T) {
	model, err := idem.Load(t.Context(), tiny, idem.Options{Threads: 1, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	handler := server.New(server.Options{APIKey: "key"})
	handler.SetModel(model)
	srv := httptest.NewServer(handler)
	defer srv.Close()
	t.Setenv("IDEM_API_KEY", "key")

	trace := succeed(t, "", "replay", "--print-trace", "--agents", "2", "--turns", "6", "--system-words", "5", "--result-words", "5").stdout
	var report replay.Report
	if err := json.Unmarshal([]byte(succeed(t, trace, "replay", "--url", srv.URL, "--json", "-").stdout), &report); err != nil {
		t.Fatal(err)
	}
	if report.Turns != 6 || report.Agents != 2 || report.Cache == nil || report.Cache.LaterTurns != 4 {
		t.Errorf("got %+v", report)
	}
	if o := succeed(t, "", "replay", "--url", srv.URL, writeFile(t, trace)); !strings.Contains(o.stdout, "0 of 4 later turns") {
		t.Errorf("got %+v", o)
	}
	succeed(t, "", "verify", "--url", srv.URL, "--long-words", "20", "--max-tokens", "2")

	for want, args := range map[string][]string{
		"either one MODEL or":     {"verify", tiny, "--url", srv.URL},
		"--threads needs a MODEL": {"verify", "--url", srv.URL, "--threads", "2"},
		"answered 401":            {"verify", "--url", srv.URL, "--api-key", "wrong"},
		"give the server's --url": {"replay"},
		"--form is":               {"replay", "--url", srv.URL, "--form", "xml"},
		"cannot change a TRACE":   {"replay", "--url", srv.URL, "--turns", "2", "-"},
		"a file: line 8":          {"replay", "--url", srv.URL, writeFile(t, trace+"{")},
	} {
		if o := command(t.Context(), "", args...); o.status != 1 || !strings.Contains(o.stderr, want) {
			t.Errorf("idem %q: %+v, want %q", args, o, want)
		}
	}
}
