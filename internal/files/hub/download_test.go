package hub

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	payload     = strings.Repeat("0123456789", 1000)
	payloadFile = file{"m.gguf", int64(len(payload)), fmt.Sprintf("%x", sha256.Sum256([]byte(payload)))}
)

func payloadHub(t *testing.T) (*fakeHub, repoCache) {
	h := newFakeHub(t, map[string]string{"m.gguf": payload})
	return h, newRepoCache(h.cacheDir, repo)
}

func TestInterruptedDownloadResumes(t *testing.T) {
	h, _ := payloadHub(t)
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, content string) bool {
		sendStart(w, content, 4000)
		<-r.Context().Done()
		return true
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := h.client()
	c.Progress = func(p Progress) {
		if p.Done == 4000 {
			cancel()
		}
	}
	if _, err := c.Resolve(ctx, repo); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	_, err := h.offlineClient().Resolve(t.Context(), repo)
	wantError(t, err, "HF_HUB_OFFLINE")

	h.setIntercept(nil)
	var reports []Progress
	c.Progress = func(p Progress) { reports = append(reports, p) }
	c.freeSpace = func(string) (int64, error) { return 6000, nil }
	wantContent(t, must(c.Resolve(t.Context(), repo)), payload)
	h.wantDownloads(t, "m.gguf", "m.gguf bytes=4000-")
	if reports[0].Done != 4000 || reports[len(reports)-1] != (Progress{"m.gguf", 10000, 10000}) {
		t.Errorf("progress %v", reports)
	}
}

func TestBrokenConnectionsAreRetriedWhileTheyGetFurther(t *testing.T) {
	h, _ := payloadHub(t)
	var sent atomic.Int64
	h.setIntercept(func(w http.ResponseWriter, _ *http.Request, content string) bool {
		sendStart(w, content, int(sent.Add(1000))) // ignores the range, too
		return true
	})
	wantContent(t, must(h.client().Resolve(t.Context(), repo)), payload)

	h, _ = payloadHub(t)
	h.setIntercept(func(w http.ResponseWriter, _ *http.Request, content string) bool {
		sendStart(w, content, 1000)
		return true
	})
	_, err := h.client().Resolve(t.Context(), repo)
	wantError(t, err, "m.gguf", "the connection broke")
}

func TestSilentServerIsGivenUpOn(t *testing.T) {
	h, _ := payloadHub(t)
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, content string) bool {
		sendStart(w, content, 10)
		<-r.Context().Done()
		return true
	})
	c := h.client()
	c.stallLimit = 30 * time.Millisecond
	_, err := c.Resolve(t.Context(), repo)
	wantError(t, err, errStalled.Error())
}

func TestWrongContentIsNeverKept(t *testing.T) {
	for _, name := range []string{configName, singleName} {
		h := newFakeHub(t, map[string]string{configName: "config", tokenizerName: "tokens", singleName: "weights"})
		h.setIntercept(func(w http.ResponseWriter, r *http.Request, content string) bool {
			if strings.HasSuffix(r.URL.Path, name) {
				content = strings.ToUpper(content)
			}
			serve(w, r, content)
			return true
		})
		_, err := h.client().Resolve(t.Context(), repo)
		wantError(t, err, name, "checksum")
		for _, path := range tree(t, h.cacheDir) {
			if strings.HasSuffix(path, name) || strings.HasSuffix(path, ".incomplete") || strings.HasSuffix(path, "refs/main") {
				t.Errorf("%s was kept", path)
			}
		}
	}
}

func TestLeftoverPartsAreChecked(t *testing.T) {
	for _, c := range []struct {
		part string
		want []string
	}{
		{"damaged", []string{"m.gguf bytes=7-", "m.gguf"}},
		{payload + "too long", []string{"m.gguf"}},
		{payload, nil},
	} {
		h, cache := payloadHub(t)
		check(t, writeFile(cache.partial(payloadFile), []byte(c.part)))
		wantContent(t, must(h.client().Resolve(t.Context(), repo)), payload)
		h.wantDownloads(t, c.want...)
	}
}

func TestSpaceIsCheckedFirst(t *testing.T) {
	h, _ := payloadHub(t)
	c := h.client()
	c.freeSpace = func(string) (int64, error) { return 9999, nil }
	_, err := c.Resolve(t.Context(), repo)
	wantError(t, err, "make room", h.cacheDir)
	h.wantDownloads(t)
}

func TestConcurrentClientsDownloadOnce(t *testing.T) {
	h, _ := payloadHub(t)
	var group sync.WaitGroup
	for range 6 {
		group.Go(func() { wantContent(t, must(h.client().Resolve(t.Context(), repo)), payload) })
	}
	group.Wait()
	h.wantDownloads(t, "m.gguf")
}

func TestHeldLockBlocksUntilCancelled(t *testing.T) {
	h, cache := payloadHub(t)
	lock := must(cache.lock(t.Context(), payloadFile.Checksum))
	defer lock.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := h.client().Resolve(ctx, repo); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	h.wantDownloads(t)
}

func TestTokenStaysWithTheEndpoint(t *testing.T) {
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Authorization"); got != "" {
			t.Errorf("the other server got %q", got)
		}
		serve(w, r, payload)
	}))
	defer storage.Close()
	h, _ := payloadHub(t)
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		switch {
		case r.Header.Get("Authorization") != "Bearer secret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.RawQuery == "":
			http.Redirect(w, r, r.URL.Path+"?moved", http.StatusFound)
		default:
			http.Redirect(w, r, storage.URL, http.StatusFound)
		}
		return true
	})
	c := h.client()
	_, err := c.Resolve(t.Context(), repo)
	wantError(t, err, "401", "HF_TOKEN")
	c.token = "secret"
	wantContent(t, must(c.Resolve(t.Context(), repo)), payload)
}

func TestTenRedirectsAreFollowed(t *testing.T) {
	for _, hops := range []int{10, 11} {
		h, _ := payloadHub(t)
		h.setIntercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
			if len(r.URL.RawQuery) == hops {
				return false
			}
			http.Redirect(w, r, r.URL.Path+"?x"+r.URL.RawQuery, http.StatusFound)
			return true
		})
		if path, err := h.client().Resolve(t.Context(), repo); hops == 10 {
			check(t, err)
			wantContent(t, path, payload)
		} else {
			wantError(t, err, "m.gguf", "too many redirects")
		}
	}
}

// exFAT, as on most external drives, has neither kind of link.
func TestACacheWithoutLinks(t *testing.T) {
	h := newFakeHub(t, shardedFiles)
	c := h.client()
	c.link = func(string, string) error { return errors.ErrUnsupported }
	dir := must(c.Resolve(t.Context(), repo))
	wantContent(t, filepath.Join(dir, "model-2.safetensors"), "two")
	h.takeRequests()
	if must(c.Pull(t.Context(), repo)) != dir {
		t.Error("a second call gave another folder")
	}
	h.wantDownloads(t)
}

func TestARefusedFileIsNotDownloadedToItsEnd(t *testing.T) {
	content := strings.Repeat(payload, 100)
	h := newFakeHub(t, map[string]string{"m.gguf": content})
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, content string) bool {
		sendStart(w, content, screenedBytes+1)
		<-r.Context().Done()
		return true
	})
	c := h.client()
	c.Screen = func(file string, start []byte) error {
		return fmt.Errorf("saw the start of %s: %v", file, string(start) == content[:screenedBytes])
	}
	for range 2 { // resuming is no way around it
		_, err := c.Resolve(t.Context(), repo)
		wantError(t, err, "saw the start of m.gguf: true")
	}
	h.wantDownloads(t, "m.gguf", "m.gguf")

	h.setIntercept(nil)
	c.Screen = func(string, []byte) error { return nil }
	wantContent(t, must(c.Resolve(t.Context(), repo)), content)
}
