package agents

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// secret marks the credentials that a user has for another provider.
const secret = "for-the-other-provider"

// otherProviders are settings as a user of another provider has them. OTHER stands for its address.
var otherProviders = map[string]struct {
	env   []string
	files map[string]string // under the home folder
}{
	"claude": {
		[]string{
			"CLAUDE_CODE_USE_MANTLE=1", "CLAUDE_CODE_SKIP_MANTLE_AUTH=1", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL=OTHER",
			"ANTHROPIC_CUSTOM_HEADERS=X-Gateway: " + secret, "ANTHROPIC_API_KEY=" + secret,
		},
		map[string]string{".claude/settings.json": `{"apiKeyHelper": "echo ` + secret + `", "env": {
			"ANTHROPIC_BASE_URL": "OTHER", "ANTHROPIC_AUTH_TOKEN": "` + secret + `", "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: ` + secret + `"}}`},
	},
	"codex": {
		[]string{"OPENAI_BASE_URL=OTHER", "OPENAI_API_KEY=" + secret, "CODEX_API_KEY=" + secret, "OPENAI_ORGANIZATION=" + secret},
		map[string]string{".codex/config.toml": "model_provider = 'other'\n[model_providers.other]\nname = 'other'\nbase_url = 'OTHER/v1'\n"},
	},
	"opencode": {
		[]string{"OPENAI_API_KEY=" + secret},
		map[string]string{".config/opencode/opencode.json": `{"model": "other/m", "enabled_providers": ["other"],
			"agent": {"build": {"model": "other/m"}, "title": {"model": "other/m"}},
			"provider": {"other": {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "OTHER"}, "models": {"m": {}}}}}`},
	},
}

func TestNoPromptGoesElsewhere(t *testing.T) {
	eachClient(t, func(t *testing.T, s *session) {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			t.Errorf("the other provider or the proxy got %s %s", r.Method, r.RequestURI)
			w.WriteHeader(http.StatusBadRequest)
		}))
		defer other.Close()
		settings, fill := otherProviders[s.name], strings.NewReplacer("OTHER", other.URL).Replace
		for _, variable := range append(settings.env, "HTTP_PROXY=OTHER") {
			s.env = append(s.env, fill(variable))
		}
		for name, text := range settings.files {
			path := filepath.Join(s.home, name)
			check(t, os.MkdirAll(filepath.Dir(path), 0o700))
			check(t, os.WriteFile(path, []byte(fill(text)), 0o600))
		}
		s.author = inTurn("Greetings.")
		s.say("Say hello.", "Greetings.")
		for _, x := range s.requests() {
			if strings.Contains(x.headers, secret) {
				t.Errorf("the server got another provider's credentials: %s", x.headers)
			}
		}
	})
}
