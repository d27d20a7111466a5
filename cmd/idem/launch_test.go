//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/server"
)

// fakeAgents returns a PATH on which each agent prints its arguments and environment, and exits with 7.
func fakeAgents(t *testing.T) string {
	dir := t.TempDir()
	for name := range agents {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nprintf '%s\\n' \"$@\"\n/usr/bin/env\nexit 7\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func listen(t *testing.T, handler http.Handler) string {
	listening := httptest.NewServer(handler)
	t.Cleanup(listening.Close)
	return listening.URL
}

func TestLaunchBecomesTheAgent(t *testing.T) {
	// A launch replaces its process, so each runs in a copy of this one.
	if line := os.Getenv("LAUNCH_LINE"); line != "" {
		os.Exit(execute(t.Context(), strings.Split(line, ","), os.Stdin, os.Stdout, os.Stderr))
	}
	model, err := idem.Load(t.Context(), tiny, idem.Options{Threads: 1, Context: 4000, CacheDisk: -1})
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	site := server.New(server.Options{APIKey: "secret"})
	site.SetModel(model)
	address, path, home := listen(t, site), fakeAgents(t), t.TempDir()

	for name, want := range map[string][]string{
		"claude": {
			"ANTHROPIC_BASE_URL=" + address + "\n", "ANTHROPIC_AUTH_TOKEN=secret\n", "ANTHROPIC_API_KEY=\n", "ANTHROPIC_MODEL=qwen35\n",
			"CLAUDE_CODE_MAX_CONTEXT_TOKENS=4000\n", "CLAUDE_CODE_MAX_OUTPUT_TOKENS=1000\n", "API_TIMEOUT_MS=5\n",
		},
		"codex":    {"-c\nmodel_context_window=4000\n", `base_url="` + address + `/v1"`, "IDEM_API_KEY=secret\n"},
		"opencode": {`"baseURL": "` + address + `/v1"`, `"apiKey": "secret"`, `"context": 4000`, `"model": "idem/qwen35"`},
	} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestLaunchBecomesTheAgent$")
		child.Env = []string{
			"LAUNCH_LINE=launch," + name + ",--url," + address + "/v1/,--api-key,secret,--,-p,two words",
			"PATH=" + path, "HOME=" + home, "ANTHROPIC_API_KEY=the user's own", "API_TIMEOUT_MS=5",
		}
		output, err := child.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
			t.Fatalf("%s: %v\n%s", name, err, output)
		}
		for _, piece := range append(want, "-p\ntwo words\n", "context is only 4000 tokens") {
			if !strings.Contains(string(output), piece) {
				t.Errorf("%s: no %q in\n%s", name, piece, output)
			}
		}
	}
	if files, err := os.ReadDir(home); err != nil || len(files) > 0 {
		t.Errorf("the home folder has %v, %v", files, err)
	}
}

func TestOpencodeConfigSurvivesAnyName(t *testing.T) {
	const name = "a \"b\"\\\n"
	var config struct{ Model string }
	text := opencodeSetup(endpoint{url: name, key: name, model: name, context: 1}).env["OPENCODE_CONFIG_CONTENT"]
	if err := json.Unmarshal([]byte(text), &config); err != nil || config.Model != "idem/"+name {
		t.Errorf("%v in %s", err, text)
	}
}

func TestLaunchErrors(t *testing.T) {
	t.Setenv("IDEM_API_KEY", "")
	loading := listen(t, server.New(server.Options{}))
	mute := listen(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	expect := func(words string, args ...string) {
		t.Helper()
		o := command(t.Context(), "", append([]string{"launch"}, args...)...)
		if o.status != 1 || !strings.Contains(o.stderr, words) || strings.Count(o.stderr, "\n") != 1 {
			t.Errorf("%q gave %+v", args, o)
		}
	}
	t.Setenv("PATH", t.TempDir())
	expect("npm install -g @openai/codex", "codex", "--url", loading)
	t.Setenv("PATH", fakeAgents(t))
	expect("name an agent", "--url", loading)
	expect("name an agent", "vim", "--url", loading)
	expect("flags go after --", "claude", "--url", loading, "-p")
	expect("must be like", "claude", "--url", strings.TrimPrefix(loading, "http://"))
	expect("start one with 'idem serve MODEL'", "claude", "--url", mute)
	expect("still loading", "claude", "--url", loading)
	expect("needs its key", "claude", "--url", listen(t, server.New(server.Options{APIKey: "secret"})))
	expect("not an idem server", "claude", "--url", listen(t, http.NotFoundHandler()))
}
