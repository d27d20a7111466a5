package hub

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAProjectorIsTakenOnlyWhereItMustBeTheModels(t *testing.T) {
	for _, c := range []struct{ files, want string }{ // the first file is the model
		{"a-Q4_0.gguf b-Q4_0.gguf mmproj-a-Q4_0.gguf mmproj-a-F16.gguf", "mmproj-a-Q4_0.gguf"},
		{"a-Q4_0.gguf b-Q4_0.gguf mmproj-b-F16.gguf mmproj-a-Q8_0.gguf mmproj-a-f16.gguf", "mmproj-a-f16.gguf"},
		{"a.Q4_0.gguf b.Q4_0.gguf a.mmproj-Q8_0.gguf", "a.mmproj-Q8_0.gguf"},
		{"a-Q4_0.gguf a-Q8_0.gguf mtp-a-Q8_0.gguf mmproj-F32.gguf mmproj-BF16.gguf", "mmproj-BF16.gguf"},
		{"a-Q4_0-00001-of-00002.gguf a-Q4_0-00002-of-00002.gguf mmproj-model-f16.gguf", "mmproj-model-f16.gguf"},
		{"UD-Q4_K_XL/a-UD-Q4_K_XL.gguf mmproj-F16.gguf", "mmproj-F16.gguf"},
		{"snapshots/1/a-Q4_0.gguf snapshots/1/mmproj-b-F16.gguf", "snapshots/1/mmproj-b-F16.gguf"},
		{"a-Q4_0.gguf b-Q4_0.gguf mmproj-F16.gguf", ""},
		{"a-Q4_0.gguf mmproj-b-F16.gguf", ""},
		{"other/a-Q4_0.gguf mmproj-F16.gguf", ""},
	} {
		dir, names := t.TempDir(), strings.Fields(c.files)
		for _, name := range names {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				t.Fatal(err)
			}
			writeFiles(t, filepath.Dir(path), map[string]string{filepath.Base(path): "x"})
		}
		got := Projector(filepath.Join(dir, names[0]))
		if filepath.ToSlash(strings.TrimPrefix(got, dir+string(filepath.Separator))) != c.want {
			t.Errorf("%s: got %q", c.files, got)
		}
	}
}

func TestAProjectorComesWithItsModel(t *testing.T) {
	h := newFakeHub(t, map[string]string{"Q8_0/M-Q8_0.gguf": "model", "mmproj-F32.gguf": "wide", "mmproj-F16.gguf": "tower"})
	c, notices := noticing(h.client())
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		if strings.Contains(r.URL.Path, "mmproj") {
			http.NotFound(w, r)
		}
		return strings.Contains(r.URL.Path, "mmproj")
	})
	if path := must(c.Resolve(t.Context(), repo)); Projector(path) != "" || !strings.Contains(notices.String(), "no images") {
		t.Errorf("of a projector that failed, the user is told %q", notices)
	}
	h.setIntercept(nil)
	h.takeRequests()
	wantContent(t, Projector(must(c.Pull(t.Context(), repo))), "tower")
	h.wantDownloads(t, "mmproj-F16.gguf")
}
