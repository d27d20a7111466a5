package agents

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var binary = flag.String("idem", "", "the idem `binary` whose launch command starts the agents; without it the tests are skipped")

// client is what differs between the agents.
type client struct {
	name          string
	first, resume []string // arguments ahead of the prompt
	env           []string // turns off telemetry and updates
	context       int      // a little more than it needs to start, so that it soon compacts
	// bounded are request fields that end a random model's answer properly, and leave the prompt as it is.
	bounded    string
	compaction string // words of its request for a summary
	read       func(path string) string
	edit       func(path, old, replacement string) string
}

const shortString = `{"type": "string", "pattern": "^[a-z]{20}$"}`

var clients = []client{
	{
		name:    "claude",
		first:   []string{"--allowedTools=Read,Edit", "--permission-mode=default", "-p"},
		resume:  []string{"--allowedTools=Read,Edit", "--permission-mode=default", "--continue", "-p"},
		env:     []string{"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_AUTOUPDATER=1", "DISABLE_TELEMETRY=1"},
		context: 49152,
		bounded: `{"tool_choice": {"type": "none"}, "thinking": {"type": "enabled", "budget_tokens": 8},
			"output_config": {"format": {"type": "json_schema", "schema": ` + shortString + `}}}`,
		compaction: "create a detailed summary",
		read:       func(path string) string { return call("Read", "file_path", path) },
		edit: func(path, old, replacement string) string {
			return call("Edit", "file_path", path, "old_string", old, "new_string", replacement)
		},
	},
	{
		name:    "codex",
		first:   codexArgs,
		resume:  slices.Concat(codexArgs, []string{"resume", "--last"}),
		context: 20480,
		bounded: `{"tool_choice": "none", "thinking_token_budget": 8,
			"text": {"format": {"type": "json_schema", "schema": ` + shortString + `}}}`,
		compaction: "CONTEXT CHECKPOINT COMPACTION",
		read:       func(path string) string { return call("exec_command", "cmd", "cat "+path) },
		edit: func(path, old, replacement string) string {
			return call("exec_command", "cmd", "apply_patch <<'END'\n*** Begin Patch\n*** Update File: "+path+
				"\n@@\n-"+old+"\n+"+replacement+"\n*** End Patch\nEND")
		},
	},
	{
		name:   "opencode",
		first:  []string{"run"},
		resume: []string{"run", "--continue"},
		env: []string{
			"OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_DEFAULT_PLUGINS=1",
			"OPENCODE_DISABLE_LSP_DOWNLOAD=1", "OPENCODE_DISABLE_SHARE=1", "OPENCODE_PURE=1", "npm_config_offline=true",
		},
		context: 26624,
		bounded: `{"tool_choice": "none", "thinking_token_budget": 8,
			"response_format": {"type": "json_schema", "json_schema": {"schema": ` + shortString + `}}}`,
		compaction: "anchored summary",
		read:       func(path string) string { return call("read", "filePath", path) },
		edit: func(path, old, replacement string) string {
			return call("edit", "filePath", path, "oldString", old, "newString", replacement)
		},
	},
}

var codexArgs = []string{
	"-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false", "-c", "features.plugins=false",
	"exec", "--skip-git-repo-check", "--sandbox", "workspace-write",
}

// call spells a call as Qwen3.5 does. parameters are keys and values in turn.
func call(name string, parameters ...string) string {
	text := "<tool_call>\n<function=" + name + ">\n"
	for pair := range slices.Chunk(parameters, 2) {
		text += "<parameter=" + pair[0] + ">\n" + pair[1] + "\n</parameter>\n"
	}
	return text + "</function>\n</tool_call>"
}

// session is an agent with an empty home and project, and its server.
type session struct {
	client
	*site
	home, temporary, project string
	begun                    bool
}

func newSession(t *testing.T, c client) *session {
	if *binary == "" {
		t.Skip("real agents run only with -idem BINARY")
	}
	if _, err := exec.LookPath(c.name); err != nil {
		t.Skipf("%s is not on PATH", c.name)
	}
	return &session{client: c, site: newSite(t, c.context), home: t.TempDir(), temporary: t.TempDir(), project: t.TempDir()}
}

func eachClient(t *testing.T, test func(*testing.T, *session)) {
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) { test(t, newSession(t, c)) })
	}
}

// try runs the agent for one user turn, in an environment that has nothing of the caller's but PATH.
func (s *session) try(prompt string) (string, error) {
	args := s.first
	if s.begun {
		args = s.resume
	}
	s.begun = true
	ctx, cancel := context.WithTimeout(s.t.Context(), 8*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, *binary, slices.Concat([]string{"launch", s.name, "--url", s.url, "--api-key", apiKey, "--"}, args, []string{prompt})...)
	cmd.Dir, cmd.WaitDelay = s.project, 5*time.Second
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home, "TMPDIR=" + s.temporary, "PWD=" + s.project}, s.env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// say runs a turn that must succeed and show the text want.
func (s *session) say(prompt, want string) {
	s.t.Helper()
	if output, err := s.try(prompt); err != nil || !strings.Contains(output, want) {
		s.t.Fatalf("%s: %v; want %q in:\n%s", s.name, err, want, output[max(len(output)-3000, 0):])
	}
}

func (s *session) write(name, text string) string {
	path := filepath.Join(s.project, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		s.t.Error(err)
	}
	return path
}
