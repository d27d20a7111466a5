package weights

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func mapContent(t *testing.T, content []byte) *Mapping {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weights")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	m, err := Map(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func TestMapNamesFailedDownloads(t *testing.T) {
	dir := t.TempDir()
	for content, want := range map[string]string{
		"": "the file is empty",
		"version https://git-lfs.github.com/spec/v1\noid sha256:00\n": "Git LFS pointer",
		"\n<!DOCTYPE html>\n<title>404</title>":                       "HTML page",
		"\ufeff<html lang=en>":                                        "HTML page",
	} {
		path := filepath.Join(dir, "model.gguf")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Map(path); err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
	if _, err := Map(dir); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a folder: got %v", err)
	}
}

func TestReleaseLosesNoBytes(t *testing.T) {
	want := bytes.Repeat([]byte("weights"), 100_000)
	heap, m := bytes.Clone(want), mapContent(t, want)
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for start := worker * 1000; start < len(want); start += 4000 {
				part := m.Bytes()[start : start+1000]
				Release(part)
				if !bytes.Equal(part, want[start:start+1000]) {
					t.Errorf("the mapping changed at %d", start)
				}
			}
		})
	}
	group.Wait()
	Release(nil)
	Release(heap)
	if !bytes.Equal(heap, want) {
		t.Error("Release erased ordinary memory")
	}
	if err := m.Close(); err != nil {
		t.Error(err)
	}
}
