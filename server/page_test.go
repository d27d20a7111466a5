package server

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
)

func TestPageIsPublicButStatusNeedsTheKey(t *testing.T) {
	s := newSite(t, Options{APIKey: "key"}, idem.Options{})
	for path, want := range map[string]struct {
		status int
		kind   string
	}{
		"/":              {http.StatusOK, "text/html"},
		"/web/app.js":    {http.StatusOK, "text/javascript"},
		"/web/style.css": {http.StatusOK, "text/css"},
		"/web/absent.js": {http.StatusNotFound, "application/json"},
		"/status":        {http.StatusUnauthorized, "application/json"},
	} {
		response := s.open(path, "")
		response.Body.Close()
		if kind := response.Header.Get("Content-Type"); response.StatusCode != want.status || !strings.HasPrefix(kind, want.kind) {
			t.Errorf("%s: got %d and %s, want %v", path, response.StatusCode, kind, want)
		}
		if policy := response.Header.Get("Content-Security-Policy"); want.status == http.StatusOK && !strings.Contains(policy, "default-src 'none'") {
			t.Errorf("%s has the policy %q", path, policy)
		}
	}
}

func TestStatusShowsCountsAndNoContent(t *testing.T) {
	s := newSite(t, Options{}, idem.Options{})
	s.ask(completionPath, `{"prompt": "a confidential prompt", "max_tokens": 1, "cache_salt": "pepper"}`)
	response := s.open("/status", "")
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	var status struct {
		Memory struct{ Budget int64 }
		Tree   []span
	}
	if err := json.Unmarshal(body, &status); err != nil {
		t.Fatal(err)
	}
	if len(status.Tree) != 1 || status.Tree[0].End != len(s.model.Tokenize("a confidential prompt", true)) || status.Memory.Budget != s.model.Info().Memory.Budget {
		t.Errorf("the status is %s", body)
	}
	for _, secret := range []string{"confidential", "pepper", "testdata"} {
		if strings.Contains(string(body), secret) {
			t.Errorf("the status holds %q: %s", secret, body)
		}
	}
}
