package server

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

// newCatalogSite offers one model twice: as "sees", and without its tower as "reads".
func newCatalogSite(t *testing.T, opts Options) *site {
	catalog, err := idem.NewCatalog(idem.CatalogOptions{Memory: 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = catalog.Close() })
	for name, projector := range map[string]string{"sees": "", "reads": idem.ProjectorNone} {
		each := idem.Options{Alias: name, Projector: projector, Threads: 1, CacheDisk: -1, Context: 1024}
		if err := catalog.Add(t.Context(), modeltest.Qwen35Vision.Folder(), each); err != nil {
			t.Fatal(err)
		}
	}
	s := &site{Server: New(opts), t: t}
	s.SetCatalog(catalog)
	s.url = listen(t, s.Server)
	return s
}

func TestARefusedRequestLoadsNoModel(t *testing.T) {
	s := newCatalogSite(t, Options{APIKey: "key"})
	want := func(status int, path, body string, headers ...string) {
		if r := s.send(path, body, headers...); r.status != status {
			t.Errorf("%s with %q gave %d %s", path, headers, r.status, r.body)
		}
	}
	for _, rt := range slices.Concat(s.routes(), editorRoutes()) {
		path, _, _ := strings.Cut(rt.path, "{")
		body := `{"model": "sees", "prompt": "a"}`
		if rt.method != http.MethodPost {
			body = ""
		}
		if !slices.Contains([]string{"/health", "/", "/web/"}, path) {
			want(http.StatusUnauthorized, path, body)
		}
		want(http.StatusForbidden, path, body, "X-Api-Key", "key", "Host", "other.example")
		want(http.StatusForbidden, path, body, "X-Api-Key", "key", "Origin", "https://other.example")
	}
	want(http.StatusNotFound, "/api/generate", `{"model": `+strconv.Quote(modeltest.Qwen3.GGUF())+`}`, "X-Api-Key", "key")
	zeros := strings.Repeat("0", 64)
	expect(t, parse(t, s.send("/api/tags", "", "X-Api-Key", "key").body), map[string]any{"models.0.digest": zeros, "models.1.digest": zeros})
}

func TestAStoredResponseHasItsImagesForAnotherModel(t *testing.T) {
	s, d := newCatalogSite(t, Options{}), imageDialects[1]
	body := strings.Replace(d.result, "@", strings.Replace(d.image, "#", savedImage(t, "grey-16.png"), 1)+",", 1)
	nextTurn := func(after string) any {
		first := s.ask(d.path, `{"model": "`+after+`", "logit_bias": {"70": 100}, `+body+`}`)
		return at(s.ask(d.path, `{"model": "sees", "max_output_tokens": 1, "input": "c", "previous_response_id": "`+at(first, "id").(string)+`"}`), d.usage)
	}
	if got, want := nextTurn("reads"), nextTurn("sees"); got != want || want == nil {
		t.Errorf("the prompt has %v tokens, not %v", got, want)
	}
}
