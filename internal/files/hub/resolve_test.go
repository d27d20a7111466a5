package hub

import (
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// leave writes files of the newest commit as another client would, and returns their folder.
func (h *fakeHub) leave(t *testing.T, files map[string]string, without ...string) string {
	cache, files := newRepoCache(h.cacheDir, repo), maps.Clone(files)
	maps.DeleteFunc(files, func(name, _ string) bool { return slices.Contains(without, name) })
	writeFiles(t, cache.snapshot(h.head, ""), files)
	check(t, cache.setCommit(h.head))
	return cache.snapshot(h.head, "")
}

func TestEachQuantisationStaysAsItWasPulled(t *testing.T) {
	quants := []string{"BF16", "Q4_K_M", "Q8_0"}
	revision := func(n int) map[string]string {
		files := map[string]string{}
		for _, quant := range quants {
			files["m-"+quant+".gguf"] = quant + strings.Repeat("+", n)
		}
		return files
	}
	h, revisions := newFakeHub(t, revision(0)), 0
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(among ...string) string { return among[random.IntN(len(among))] }
	for range 8 {
		h.cacheDir = t.TempDir()
		want := map[string]string{}
		for range 20 {
			name := draw("", ":Q4_K_M", ":q8_0", ":m-Q8_0.gguf", ":BF16")
			quant := strings.ToUpper(strings.TrimSuffix(strings.TrimLeft(name, ":m-"), ggufSuffix))
			if name == "" {
				quant = "Q4_K_M"
			}
			switch draw("publish", "pull", "offline", "online") {
			case "publish":
				revisions++
				h.publish(revision(revisions))
			case "pull":
				must(h.client().Pull(t.Context(), repo+name))
				want[quant] = revision(revisions)["m-"+quant+".gguf"]
			case "offline":
				if _, cached := h.client().Cached(t.Context(), repo+name); cached != (want[quant] != "") {
					t.Fatalf("%s: cached is %t", name, cached)
				}
			case "online":
				got := string(must(os.ReadFile(must(h.client().Resolve(t.Context(), repo+name)))))
				if want[quant] != "" && got != want[quant] {
					t.Fatalf("%s became %q, and was %q", name, got, want[quant])
				}
				want[quant] = got
			}
		}
		for quant, content := range want {
			if got := string(must(os.ReadFile(must(h.offlineClient().Resolve(t.Context(), repo+":"+quant))))); got != content {
				t.Fatalf("%s became %q, and was %q", quant, got, content)
			}
		}
	}
}

func TestAPullLeavesOtherWeightsAlone(t *testing.T) {
	old := map[string]string{"m-BF16.gguf": "old floats", "m-Q8_0.gguf": "old bytes"}
	for name, download := range map[string]func(*fakeHub){
		"ours":             func(h *fakeHub) { must(h.client().Pull(t.Context(), repo+":BF16")) },
		"another client's": func(h *fakeHub) { h.leave(t, old, "m-Q8_0.gguf") },
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, old)
			download(h)
			h.publish(map[string]string{"m-BF16.gguf": "new floats", "m-Q8_0.gguf": "new bytes"})
			wantContent(t, must(h.client().Pull(t.Context(), repo+":Q8_0")), "new bytes")
			for _, c := range []*Client{h.offlineClient(), h.client()} {
				wantContent(t, must(c.Resolve(t.Context(), repo+":BF16")), "old floats")
			}
			must(h.client().Pull(t.Context(), repo+":m-BF16.gguf"))
			wantContent(t, must(h.offlineClient().Resolve(t.Context(), repo+":BF16")), "new floats")
		})
	}
}

func TestAWholeSnapshotOfAnotherClientIsUsed(t *testing.T) {
	h := newFakeHub(t, shardedFiles)
	h.leave(t, shardedFiles, "model-2.safetensors")
	_, err := h.offlineClient().Resolve(t.Context(), repo)
	wantError(t, err, "HF_HUB_OFFLINE")

	dir := h.leave(t, shardedFiles)
	unreachable := h.client()
	unreachable.endpoint += "/gone"
	for _, c := range []*Client{h.offlineClient(), unreachable, h.client()} {
		c, notices := noticing(c)
		if got := must(c.Resolve(t.Context(), repo)); got != dir || notices.Len() > 0 {
			t.Errorf("got %s and %q, want %s", got, notices, dir)
		}
	}
	must(h.client().Pull(t.Context(), repo))
	h.wantDownloads(t)
}

func TestAnIncompleteSnapshotOfAnotherClientIsCompleted(t *testing.T) {
	const template, named = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
	files := maps.Clone(shardedFiles)
	files[named] = "{{ tools }}"
	h := newFakeHub(t, files)
	dir := h.leave(t, files, template, named)
	c, notices := noticing(h.offlineClient())
	must(c.Resolve(t.Context(), repo))
	if !strings.Contains(notices.String(), "idem pull") {
		t.Errorf("offline, the user is told %q", notices)
	}

	entries := map[string]any{}
	for _, f := range must(must(h.client().session(repo)).list(t.Context(), h.head)) {
		entries[f.Path] = map[string]any{"size": f.Size, "blob_id": f.Checksum}
	}
	saved := filepath.Join(dir, "..", "..", "trees", h.head+".json")
	check(t, writeFile(saved, must(json.Marshal(map[string]any{"format_version": 1, "files": entries}))))
	_, err := c.Resolve(t.Context(), repo)
	wantError(t, err, template, "HF_HUB_OFFLINE")

	check(t, os.Remove(saved))
	must(h.client().Resolve(t.Context(), repo))
	h.wantDownloads(t, template, named)
}

func TestPullRepairsDamage(t *testing.T) {
	for name, link := range map[string]func(string, string) error{
		"symbolic links": link, "hard links": os.Link, "no links": func(string, string) error { return errors.ErrUnsupported },
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, shardedFiles)
			c, notices := noticing(h.client())
			c.link = link
			dir := must(c.Pull(t.Context(), repo))
			for file, damage := range map[string]string{"model-2.safetensors": "owt", configName: "}{", tokenizerName: ""} {
				check(t, os.WriteFile(filepath.Join(dir, file), []byte(damage), 0o600))
				h.takeRequests()
				must(c.Pull(t.Context(), repo))
				h.wantDownloads(t, file)
				wantContent(t, filepath.Join(dir, file), shardedFiles[file])
			}
			if !strings.Contains(notices.String(), "model-2.safetensors is damaged") {
				t.Errorf("the user is told %q", notices)
			}
		})
	}
}

func TestAFailedFirstPullLeavesWhatOtherClientsAccept(t *testing.T) {
	for _, model := range []string{repo, repo + ":Q2_K"} {
		h, cache := payloadHub(t)
		h.setIntercept(func(w http.ResponseWriter, _ *http.Request, _ string) bool {
			w.WriteHeader(http.StatusForbidden)
			return true
		})
		if _, err := h.client().Pull(t.Context(), model); err == nil || !isLocal(filepath.Join(cache.dir, "snapshots")) || isLocal(cache.refPath()) {
			t.Errorf("%s gave %v, and left %q", model, err, tree(t, h.cacheDir))
		}
	}
}

func TestADrafterComesWithItsModel(t *testing.T) {
	h := newFakeHub(t, map[string]string{
		"M-Q8_0.gguf": "eight", "M-Q4_K_M.gguf": "four", "M-Q2_K.gguf": "two", "mtp-M-Q8_0.gguf": "head", "eagle3-M-Q8_0.gguf": "eagle",
		"dflash-M-BF16.gguf": "wide", "dflash-M-Q4_0.gguf": "narrow", "dflash-Other-Q4_K_M.gguf": "other",
	})
	c, notices := noticing(h.client())
	must(c.Resolve(t.Context(), repo+":Q8_0"))
	h.wantDownloads(t, "M-Q8_0.gguf")

	c.WithDrafter = true
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		if strings.Contains(r.URL.Path, "dflash") {
			http.NotFound(w, r)
			return true
		}
		return false
	})
	wantContent(t, must(c.Resolve(t.Context(), repo+":Q2_K")), "two")
	if len(c.Drafters(repo+":Q2_K")) > 0 || !strings.Contains(notices.String(), "drafter is left out") {
		t.Errorf("of a drafter that failed, the user is told %q", notices)
	}

	h.setIntercept(nil)
	h.takeRequests()
	wantContent(t, must(c.Resolve(t.Context(), repo)), "four")
	h.wantDownloads(t, "M-Q4_K_M.gguf", "dflash-M-Q4_0.gguf")
	drafters := c.Drafters(repo)
	if len(drafters) != 1 || drafters[0].Kind != "dflash" || drafters[0].Path != must(h.offlineClient().Resolve(t.Context(), drafters[0].Model)) {
		t.Fatalf("got %v", drafters)
	}
	wantContent(t, drafters[0].Path, "narrow")
}

func TestADrafterThatLiesAloneIsNotTakenForTheModel(t *testing.T) {
	files := map[string]string{"M-Q8_0.gguf": "model", "mtp-M-Q4_0.gguf": "head"}
	h := newFakeHub(t, files)
	h.leave(t, files, "M-Q8_0.gguf")
	h.client().Cached(t.Context(), repo)
	wantContent(t, must(h.client().Resolve(t.Context(), repo)), "model")
}

func TestLocalFolders(t *testing.T) {
	for _, c := range []struct{ files, want, drafter string }{
		{"m.gguf README.md config.json ._m.gguf", "m.gguf", ""},
		{"m-Q8_0.gguf mmproj-F16.gguf dflash-m-Q4_0.gguf dflash-other-Q8_0.gguf dspark-m-Q8_0.gguf", "m-Q8_0.gguf", "dflash-m-Q4_0.gguf"},
		{"m-00001-of-00002.gguf m-00002-of-00002.gguf", "m-00001-of-00002.gguf", ""},
		{"m-00001-of-00002.gguf", "m-00001-of-00002.gguf", ""},
		{"config.json model.safetensors m.gguf dflash-m.gguf", "", ""},
		{"m-Q4_0.gguf m-Q8_0.gguf", "name one of its files: m-Q4_0.gguf, m-Q8_0.gguf", ""},
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(c.files) {
			writeFiles(t, dir, map[string]string{name: "x"})
		}
		if got, err := new(Client).Resolve(t.Context(), dir); err != nil {
			wantError(t, err, c.want)
		} else if got != filepath.Join(dir, c.want) {
			t.Errorf("%s gives %s", c.files, got)
		}
		var drafters []string
		for _, d := range new(Client).Drafters(dir) {
			drafters = append(drafters, filepath.Base(d.Path))
		}
		if strings.Join(drafters, " ") != c.drafter {
			t.Errorf("%s has the drafters %q", c.files, drafters)
		}
	}
}
