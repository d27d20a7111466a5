package main

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTemplatesInJSON(t *testing.T) {
	isolate(t)
	if !bytes.Equal(logits(t, tiny, "", "hi", "--chat-template", writeFile(t, `{"chat_template": "Q: {{ messages[0].content }}\n\nA:"}`)),
		logits(t, tiny, "", "--raw", "Q: hi\n\nA:")) {
		t.Error("the template in the JSON was not the one rendered")
	}
	want := map[string]string{"default": "\n{{ a }}", "tool_use": "b"}
	for _, text := range []string{
		`{"eos_token": "x", "chat_template": [{"name": "tool_use", "template": "b"}, {"name": "default", "template": "\n{{ a }}"}]}`,
		"\ufeff\r\n" + `{"chat_template": {"default": "\n{{ a }}", "tool_use": "b"}}`,
	} {
		if got, err := readTemplates(writeFile(t, text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s gives %q, %v", text, got, err)
		}
	}
}

func TestTemplateFilesThatAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chat_template.json")
	for text, cause := range map[string]string{
		`{"chat_template": "a",`:                   "not valid JSON",
		`{"model_type": "llama"}`:                  "has no chat_template",
		`["a"]`:                                    "has no chat_template",
		`{"chat_template": null}`:                  "has no chat_template",
		`{"chat_template": 7}`:                     "must be a string",
		`{"chat_template": " "}`:                   `"default" is empty`,
		`{"chat_template": [{"name": "default"}]}`: `"default" is empty`,
		`{"chat_template": {"rag": "a"}}`:          "no template named default",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readTemplates(path); err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v", text, err)
		}
	}
}
