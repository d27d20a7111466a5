package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/base/textfile"
)

// patienceMS replaces the agents' timeouts of minutes, which a long prompt on a CPU can outlast.
const patienceMS = "86400000"

var agents = map[string]struct {
	npmPackage string
	configure  func(endpoint) (agentSetup, error)
}{
	"claude":   {"@anthropic-ai/claude-code", claudeSetup},
	"codex":    {"@openai/codex", codexSetup},
	"opencode": {"opencode-ai", opencodeSetup},
}

// outputLimit is the room that an agent keeps free for an answer. Their own 32,000 would leave a small
// context none for the history.
func (e endpoint) outputLimit() int { return max(min(e.context/4, 32000), 1) }

var (
	// claudeRouting matches whatever picks a provider, or holds its address, model or credentials. Claude Code gains
	// providers often, so a switch that is not known to be harmless is withheld.
	claudeRouting  = regexp.MustCompile(`^ANTHROPIC_|^CLAUDE_CODE_USE_|^CLAUDE_CODE_\w*(OAUTH|API_KEY|BASE_URL|GATEWAY|HOST_AUTH|HOST_CREDS|CUSTOM_HEADERS)`)
	claudeHarmless = regexp.MustCompile(`^(ANTHROPIC_LOG|CLAUDE_CODE_USE_(POWERSHELL_TOOL|NATIVE_FILE_SEARCH|COWORK_PLUGINS))$`)
)

func claudeSetup(e endpoint) (agentSetup, error) {
	env := map[string]string{
		"ANTHROPIC_BASE_URL":             e.url,
		"ANTHROPIC_AUTH_TOKEN":           e.key,
		"CLAUDE_CODE_MAX_CONTEXT_TOKENS": strconv.Itoa(e.context),
		// Without this, settings files override the environment, with their own provider, keys and headers.
		"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
	}
	for _, name := range []string{
		"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL",
		"ANTHROPIC_DEFAULT_FABLE_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL",
	} {
		env[name] = e.model
	}
	return agentSetup{env: env, withheld: claudeRouting, harmless: claudeHarmless, defaults: map[string]string{
		// These two add text that changes on every request.
		"CLAUDE_CODE_ATTRIBUTION_HEADER":    "0",
		"CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",

		"CLAUDE_CODE_MAX_OUTPUT_TOKENS": strconv.Itoa(e.outputLimit()),
		"CLAUDE_STREAM_IDLE_TIMEOUT_MS": patienceMS,
		"API_TIMEOUT_MS":                patienceMS,
	}}, nil
}

func codexSetup(e endpoint) (agentSetup, error) {
	// The key stays out of the arguments, which other users can list.
	setup := agentSetup{env: map[string]string{"IDEM_API_KEY": e.key}}
	for _, setting := range []string{
		"model=" + quote(e.model),
		"model_context_window=" + strconv.Itoa(e.context),
		`model_provider="idem"`,
		`model_providers.idem.name="idem"`,
		"model_providers.idem.base_url=" + quote(e.url+"/v1"),
		`model_providers.idem.wire_api="responses"`,
		`model_providers.idem.env_key="IDEM_API_KEY"`,
		"model_providers.idem.stream_idle_timeout_ms=" + patienceMS,
	} {
		setup.args = append(setup.args, "-c", setting)
	}
	return setup, checkCodexProxy(e.localHost())
}

var (
	proxyLine   = regexp.MustCompile(`(?im)^\s*(export\s+)?(https?|all)_proxy\s*=\s*\S`)
	noProxyLine = regexp.MustCompile(`(?im)^\s*(?:export\s+)?no_proxy\s*=(.*)`)
)

// checkCodexProxy refuses a .env file that would send a local server's requests to a proxy. Codex lets that
// file override its environment, and no flag overrides the file.
func checkCodexProxy(host string) error {
	home, _ := os.UserHomeDir() // without one, Codex has no such file either
	path := filepath.Join(cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex")), ".env")
	text, _ := textfile.ReadFile(path) // nor does it read one that is not text
	if host == "" || !proxyLine.Match(text) && !slices.ContainsFunc(os.Environ(), proxyLine.MatchString) {
		return nil
	}
	for _, line := range noProxyLine.FindAllStringSubmatch(string(text), -1) {
		if hosts := strings.FieldsFunc(line[1], isListSeparator); !slices.Contains(hosts, host) && !slices.Contains(hosts, "*") {
			return fmt.Errorf("codex would send its prompts to your proxy; add %s to NO_PROXY in %s", host, path)
		}
	}
	return nil
}

var opencodeSharing = regexp.MustCompile(`^OPENCODE_AUTO_SHARE$`)

func opencodeSetup(e endpoint) (agentSetup, error) {
	model := quote("idem/" + e.model)
	var builtIn []string
	for _, name := range []string{"build", "plan", "general", "explore", "title", "summary", "compaction"} {
		builtIn = append(builtIn, quote(name)+`: {"model": `+model+`}`)
	}
	// This is merged over the user's files, in which any agent or command may name a provider of its own.
	config := `{"enabled_providers": ["idem"], "disabled_providers": [], "share": "disabled",
		"model": ` + model + `, "small_model": ` + model + `, "agent": {` + strings.Join(builtIn, ", ") + `},
		"provider": {"idem": {
		"name": "idem", "npm": "@ai-sdk/openai-compatible",
		"options": {"baseURL": ` + quote(e.url+"/v1") + `, "apiKey": ` + quote(e.key) + `, "timeout": false},
		"models": {` + quote(e.model) + `: {"tool_call": true, "reasoning": true,
			"limit": {"context": ` + strconv.Itoa(e.context) + `, "output": ` + strconv.Itoa(e.outputLimit()) + `}}}}}}`
	return agentSetup{env: map[string]string{"OPENCODE_CONFIG_CONTENT": config}, withheld: opencodeSharing}, nil
}

// quote spells a string for JSON, which also suits TOML.
func quote(s string) string { return jsonv.NewString(s).String() }
