package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/idem-llm/idem/internal/base/textfile"
)

const defaultTemplate = "default"

// readTemplates reads a file of Jinja, or one of JSON such as chat_template.json, and returns its templates by name.
func readTemplates(path string) (map[string]string, error) {
	text, err := textfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var templates map[string]string
	if json.Valid(text) || strings.EqualFold(filepath.Ext(path), ".json") {
		if templates, err = parseTemplates(text); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	} else {
		templates = map[string]string{defaultTemplate: trimTemplate(string(text))}
	}
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		if strings.TrimSpace(templates[name]) == "" {
			return nil, fmt.Errorf("%s: the template %q is empty", path, name)
		}
	}
	return templates, nil
}

// parseTemplates takes chat_template in each form that transformers does: a string, a list of named templates,
// or an object of them.
func parseTemplates(text []byte) (map[string]string, error) {
	var file map[string]json.RawMessage
	if err := json.Unmarshal(text, &file); !json.Valid(text) {
		return nil, fmt.Errorf("this is not valid JSON (%w); a file of Jinja needs another extension", err)
	}
	value := file["chat_template"]
	if value == nil || string(value) == "null" {
		return nil, errors.New("this JSON has no chat_template")
	}
	var single string
	var list []struct{ Name, Template string }
	templates := map[string]string{}
	switch {
	case json.Unmarshal(value, &single) == nil:
		templates[defaultTemplate] = single
	case json.Unmarshal(value, &list) == nil:
		for _, entry := range list {
			templates[entry.Name] = entry.Template
		}
	case json.Unmarshal(value, &templates) != nil:
		return nil, errors.New("chat_template must be a string, or a list of objects with a name and a template")
	}
	if !slices.ContainsFunc([]string{defaultTemplate, "tool_use"}, func(name string) bool { _, ok := templates[name]; return ok }) {
		return nil, errors.New("chat_template has no template named default or tool_use")
	}
	return templates, nil
}

// trimTemplate drops blank lines before a first tag and after a last one. Jinja would put them into every
// prompt, and there nobody means that.
func trimTemplate(template string) string {
	if rest := strings.TrimLeftFunc(template, unicode.IsSpace); strings.HasPrefix(rest, "{%") || strings.HasPrefix(rest, "{{") {
		template = rest
	}
	if rest := strings.TrimRightFunc(template, unicode.IsSpace); strings.HasSuffix(rest, "%}") {
		template = rest
	}
	return template
}
