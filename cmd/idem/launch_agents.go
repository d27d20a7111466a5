package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// patienceMS replaces the agents' timeouts of minutes, which a long prompt on a CPU can outlast.
const patienceMS = "86400000"

var agents = map[string]struct {
	npmPackage string
	configure  func(endpoint) agentSetup
}{
	"claude":   {"@anthropic-ai/claude-code", claudeSetup},
	"codex":    {"@openai/codex", codexSetup},
	"opencode": {"opencode-ai", opencodeSetup},
}

// agentSetup points an agent at a server.
type agentSetup struct {
	args     []string          // ahead of the user's
	env      map[string]string // replaces the user's values
	defaults map[string]string // for the variables that the user has not set
}

func (s agentSetup) environment(inherited []string) []string {
	added := map[string]string{}
	maps.Copy(added, s.defaults)
	var env []string
	for _, entry := range inherited {
		name, _, _ := strings.Cut(entry, "=")
		if _, replaced := s.env[name]; !replaced {
			env = append(env, entry)
			delete(added, name)
		}
	}
	maps.Copy(added, s.env)
	for _, name := range slices.Sorted(maps.Keys(added)) {
		env = append(env, name+"="+added[name])
	}
	return env
}

// outputLimit is the room that an agent keeps free for an answer. Their own 32,000 would leave a small
// context none for the history.
func (e endpoint) outputLimit() int { return max(min(e.context/4, 32000), 1) }

func claudeSetup(e endpoint) agentSetup {
	env := map[string]string{
		"ANTHROPIC_BASE_URL":             e.url,
		"ANTHROPIC_AUTH_TOKEN":           e.key,
		"CLAUDE_CODE_MAX_CONTEXT_TOKENS": strconv.Itoa(e.context),
	}
	// Each of these would send a real key to the server, or the conversation somewhere else.
	for _, name := range []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_ANTHROPIC_AWS"} {
		env[name] = ""
	}
	for _, name := range []string{
		"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL",
		"CLAUDE_CODE_SUBAGENT_MODEL",
	} {
		env[name] = e.model
	}
	return agentSetup{env: env, defaults: map[string]string{
		// These two add text that changes on every request.
		"CLAUDE_CODE_ATTRIBUTION_HEADER":    "0",
		"CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",

		"CLAUDE_CODE_MAX_OUTPUT_TOKENS": strconv.Itoa(e.outputLimit()),
		"CLAUDE_STREAM_IDLE_TIMEOUT_MS": patienceMS,
		"API_TIMEOUT_MS":                patienceMS,
	}}
}

func codexSetup(e endpoint) agentSetup {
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
	return setup
}

func opencodeSetup(e endpoint) agentSetup {
	model := quote("idem/" + e.model)
	config := `{"model": ` + model + `, "small_model": ` + model + `, "provider": {"idem": {
		"name": "idem", "npm": "@ai-sdk/openai-compatible",
		"options": {"baseURL": ` + quote(e.url+"/v1") + `, "apiKey": ` + quote(e.key) + `, "timeout": false},
		"models": {` + quote(e.model) + `: {"tool_call": true, "reasoning": true,
			"limit": {"context": ` + strconv.Itoa(e.context) + `, "output": ` + strconv.Itoa(e.outputLimit()) + `}}}}}}`
	return agentSetup{env: map[string]string{"OPENCODE_CONFIG_CONTENT": config}}
}

// quote spells a string for JSON, which also suits TOML.
func quote(s string) string { return jsonv.NewString(s).String() }
