// Command scripted is the server that the SDK tests call. It is the real one on a free loopback port, except
// that a request's X-Script header, URL-encoded, dictates what the model writes. It runs a command with the
// server's address in IDEM_TEST_URL, and stops when that ends. Start it in the repository's root.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine/script"
	"github.com/idem-llm/idem/server"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(command []string) error {
	if len(command) == 0 {
		return errors.New("usage: scripted COMMAND [ARGS]")
	}
	template, err := os.ReadFile("internal/text/chat/testdata/xml.jinja")
	if err != nil {
		return err
	}
	model, err := idem.Load(context.Background(), "testdata/models/qwen35.gguf",
		idem.Options{Threads: 1, Context: 2048, CacheDisk: -1, ChatTemplate: string(template)})
	if err != nil {
		return err
	}
	inner := server.New(server.Options{APIKey: "test-key"})
	inner.SetModel(model)
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if text, err := url.QueryUnescape(r.Header.Get("X-Script")); err == nil && text != "" {
			r = r.WithContext(script.With(r.Context(), text))
		}
		inner.ServeHTTP(w, r)
	}))
	defer listening.Close()

	child := exec.Command(command[0], command[1:]...)
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), "IDEM_TEST_URL="+listening.URL), os.Stdout, os.Stderr
	return errors.Join(child.Run(), model.Close())
}
