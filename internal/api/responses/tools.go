package responses

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/chat"
)

type toolList struct {
	tools  []idem.Tool
	hosted int // left out
}

func (l *toolList) add(wire []jsonv.Value, path, namespace string) error {
	for i, definition := range wire {
		path := fmt.Sprintf("%s[%d]", path, i)
		kind := definition.Get("type").Str()
		if kind != "" && kind != "function" && kind != "custom" && kind != "namespace" {
			l.hosted++
			continue
		}
		tool, err := api.Function(definition, path, "parameters")
		if err != nil {
			return err
		}
		tool.Namespace = namespace
		switch kind {
		case "namespace":
			if err := l.addNamespace(tool, definition.Get("tools").Items(), path); err != nil {
				return err
			}
			continue
		case "custom":
			tool.Custom = true
			if syntax := definition.Get("format").Get("definition").Str(); syntax != "" {
				tool.Description = paragraphs(tool.Description, "The input must follow this grammar:\n"+syntax)
			}
		}
		l.tools = append(l.tools, tool)
	}
	return nil
}

func (l *toolList) addNamespace(group idem.Tool, members []jsonv.Value, path string) error {
	switch {
	case group.Namespace != "":
		return api.Invalid("tools", "%s is a namespace inside another", path)
	case len(group.Name) > chat.MaxName: // each member repeats it
		return api.Invalid("tools", "%s.name is longer than the limit of %d bytes", path, chat.MaxName)
	}
	first := len(l.tools)
	if err := l.add(members, path+".tools", group.Name); err != nil {
		return err
	}
	// Templates have no place for a group's description, and repeating it would lengthen every prompt.
	if first < len(l.tools) {
		l.tools[first].Description = paragraphs(group.Description, l.tools[first].Description)
	}
	return nil
}

func paragraphs(a, b string) string { return strings.Trim(a+"\n\n"+b, "\n") }

// with returns the list's tools and those that items added. A later definition replaces an earlier one.
func (l *toolList) with(added []idem.Tool) []idem.Tool {
	all, places := l.tools, map[string]int{}
	for i, tool := range slices.Backward(all) {
		places[api.CalledName(tool)] = i
	}
	for _, tool := range added {
		if i, ok := places[api.CalledName(tool)]; ok {
			tool.Deferred = tool.Deferred && all[i].Deferred
			all[i] = tool
		} else {
			places[api.CalledName(tool)], all = len(all), append(all, tool)
		}
	}
	return all
}

// decodeToolChoice also returns the tools that the choice leaves on offer.
func decodeToolChoice(v jsonv.Value, tools []idem.Tool) ([]idem.Tool, idem.ToolChoice, error) {
	if choice, ok := api.ChoiceModes[v.Str()]; ok || api.Missing(v) {
		return tools, choice, nil
	}
	switch v.Get("type").Str() {
	case "function", "custom":
		choice := idem.ToolChoice{Mode: idem.ChoiceNamed, Name: v.Get("name").Str(), Namespace: v.Get("namespace").Str()}
		if i := slices.IndexFunc(tools, newSelection(v).has); i >= 0 &&
			!slices.ContainsFunc(tools, func(t idem.Tool) bool { return t.Name == choice.Name && t.Namespace == "" }) {
			choice.Namespace = tools[i].Namespace
		}
		return tools, choice, nil
	case "allowed_tools":
		if choice, ok := api.ChoiceModes[v.Get("mode").Str()]; ok {
			allowed := newSelection(v.Get("tools").Items()...)
			return slices.DeleteFunc(tools, func(t idem.Tool) bool { return !allowed.has(t) }), choice, nil
		}
	}
	return nil, idem.ToolChoice{}, api.Invalid("tool_choice",
		`tool_choice must be "none", "auto", "required", a function, a custom tool or allowed_tools; hosted tools cannot be run here`)
}

// selection is the tools that some references name.
type selection map[reference]bool

// reference names one tool, or all those of a namespace.
type reference struct {
	namespace, name string
	all             bool
}

func newSelection(wire ...jsonv.Value) selection {
	s := selection{}
	for _, v := range wire {
		if name := v.Get("name").Str(); v.Get("type").Str() == "namespace" {
			s[reference{namespace: name, all: true}] = true
		} else {
			s[reference{namespace: v.Get("namespace").Str(), name: name}] = true
		}
	}
	return s
}

// has lets a reference leave out the namespace, for which the SDKs have no field.
func (s selection) has(t idem.Tool) bool {
	return s[reference{name: t.Name}] || s[reference{namespace: t.Namespace, name: t.Name}] || s[reference{namespace: t.Namespace, all: true}]
}
