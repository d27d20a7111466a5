package main

import (
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
	"github.com/idem-llm/idem/server"
)

func TestEveryTableIsPrinted(t *testing.T) {
	path := modeltest.Qwen3.GGUF()
	model, err := idem.Load(t.Context(), path, idem.Options{Threads: 1, Context: longestTask, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = model.Close() }()
	handler := server.New(server.Options{})
	handler.SetModel(model)
	peer := httptest.NewServer(handler)
	defer peer.Close()

	var out strings.Builder
	if err := run(t.Context(), []string{path, "--threads=1", "--rounds=1", "--depth=70", "--draft=ngram", "--peer-url", peer.URL}, &out); err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`(?s)AGAINST ONE ROW.*\n8 .*\nrewrite.*lines right\npeer.*\nprose.*at depth 70.*\nngram .* 128 +[1-9]`)
	if !want.MatchString(out.String()) {
		t.Errorf("got\n%s", out.String())
	}
}

func TestCopiedLines(t *testing.T) {
	if copied, all := copiedLines("    price: float\n    count: int = 1\n"); copied != 1 || all != 36 {
		t.Errorf("%d of %d lines, want 1 of 36", copied, all)
	}
}
