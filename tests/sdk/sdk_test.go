// Package sdk calls a server with the official Go SDKs. The script "run" starts the server.
package sdk

import (
	"encoding/json"
	"net/url"
	"os"
	"strings"
	"testing"
)

const (
	apiKey    = "test-key"
	reasoning = "I need the weather."
	// A string argument that looks like a number must stay a string.
	calling = reasoning + "\n</think>\n\nLooking.<tool_call>\n<function=weather>\n<parameter=zip>\n007\n</parameter>\n</function>\n</tool_call>"
	closing = "It is known.\n</think>\n\nSunny, 21 °C."
)

var (
	tooLong       = strings.Repeat("7", 3000)
	zipProperties = map[string]any{"zip": map[string]any{"type": "string"}}
	zipSchema     = map[string]any{"type": "object", "properties": zipProperties}
	skySchema     = map[string]any{
		"type": "object", "required": []string{"sky"}, "additionalProperties": false,
		"properties": map[string]any{"sky": map[string]any{"enum": []string{"clear", "cloudy"}}},
	}
)

func serverURL(t *testing.T) string {
	address := os.Getenv("IDEM_TEST_URL")
	if address == "" {
		t.Fatal("no server; start these tests with tests/sdk/run")
	}
	return address
}

func script(text string) (header, value string) { return "X-Script", url.QueryEscape(text) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func field(t *testing.T, object, key string) string {
	t.Helper()
	var fields map[string]string
	check(t, json.Unmarshal([]byte(object), &fields))
	return fields[key]
}

func expectSky(t *testing.T, answer string) {
	t.Helper()
	if sky := field(t, answer, "sky"); sky != "clear" && sky != "cloudy" {
		t.Errorf("got %s", answer)
	}
}

func expectCached(t *testing.T, cached, earlierPrompt int64) {
	t.Helper()
	if earlierPrompt == 0 || cached < earlierPrompt {
		t.Errorf("%d tokens were cached, of the earlier prompt's %d", cached, earlierPrompt)
	}
}
