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
			"ANTHROPIC_BASE_URL=" + address + "\n", "ANTHROPIC_AUTH_TOKEN=secret\n", "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST=1\n", "ANTHROPIC_MODEL=qwen35\n",
			"CLAUDE_CODE_MAX_CONTEXT_TOKENS=4000\n", "CLAUDE_CODE_MAX_OUTPUT_TOKENS=1000\n", "API_TIMEOUT_MS=5\n", "CLAUDE_CODE_USE_POWERSHELL_TOOL=1\n",
		},
		"codex":    {"-c\nmodel_context_window=4000\n", `base_url="` + address + `/v1"`, "IDEM_API_KEY=secret\n"},
		"opencode": {`"baseURL": "` + address + `/v1"`, `"apiKey": "secret"`, `"context": 4000`, `"model": "idem/qwen35"`, `"enabled_providers": ["idem"]`},
	} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestLaunchBecomesTheAgent$")
		child.Env = []string{
			"LAUNCH_LINE=launch," + name + ",--url," + address + "/v1/,--api-key,secret,--,-p,two words",
			"PATH=" + path, "HOME=" + home, "API_TIMEOUT_MS=5", "CLAUDE_CODE_USE_POWERSHELL_TOOL=1", "no_proxy=intranet",
		}
		for _, variable := range map[string][]string{
			"claude": {
				"ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_UNIX_SOCKET", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_OAUTH_TOKEN",
				"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_NEXT_YEARS_CLOUD",
			},
			"opencode": {"OPENCODE_AUTO_SHARE", "OPENCODE_CONFIG_CONTENT"},
		}[name] {
			child.Env = append(child.Env, variable+"=the user's own")
		}
		output, err := child.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
			t.Fatalf("%s: %v\n%s", name, err, output)
		}
		if strings.Contains(string(output), "the user's own") {
			t.Errorf("%s was given a variable of the user's:\n%s", name, output)
		}
		for _, piece := range append(want, "NO_PROXY=127.0.0.1,intranet\n", "no_proxy=127.0.0.1,intranet\n", "-p\ntwo words\n", "context is only 4000 tokens") {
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
	setup, _ := opencodeSetup(endpoint{url: name, key: name, model: name, context: 1})
	text := setup.env["OPENCODE_CONFIG_CONTENT"]
	if err := json.Unmarshal([]byte(text), &config); err != nil || config.Model != "idem/"+name {
		t.Errorf("%v in %s", err, text)
	}
}

func TestCodexIsNotStartedBehindItsOwnProxy(t *testing.T) {
	home := t.TempDir()
	t.Setenv("CODEX_HOME", home)
	t.Setenv("HTTP_PROXY", "http://proxy.invalid")
	for text, refused := range map[string]bool{
		"A=b\n": false, "export NO_PROXY=intranet\n": true, "NO_PROXY=\"intranet, 127.0.0.1\"\r\n": false, "# NO_PROXY=x\nno_proxy=*": false,
	} {
		if err := os.WriteFile(filepath.Join(home, ".env"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := codexSetup(endpoint{url: "http://127.0.0.1:8080"}); (err != nil) != refused {
			t.Errorf("%q gave %v", text, err)
		}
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
