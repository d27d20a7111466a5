package anthropic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// toolSet is a request's tools, as its messages add and withdraw them.
type toolSet struct {
	all    []*tool
	byName map[string]*tool
	hosted map[string]bool // the names of those left out
}

type tool struct {
	idem.Tool
	shown     bool // the model has seen its definition
	withdrawn bool
}

// isHosted is also true of the client tools whose schemas only Anthropic's models know, such as bash_20250124.
func isHosted(definition jsonv.Value) bool {
	kind := definition.Get("type").Str()
	return kind != "" && kind != "custom"
}

// decodeTool puts a tool's examples in its description, since templates have no other place for them.
func decodeTool(definition jsonv.Value, path string) (idem.Tool, error) {
	function, err := api.Function(definition, path, "input_schema")
	if examples := definition.Get("input_examples"); len(examples.Items()) > 0 {
		function.Description = strings.TrimSpace(function.Description + "\n\nExamples of input: " + examples.String())
	}
	return function, err
}

func newToolSet(f *api.Fields) *toolSet {
	s, wire := &toolSet{byName: map[string]*tool{}, hosted: map[string]bool{}}, f.List("tools")
	// Tools that only a hosted search could find would be out of the model's reach, so they are listed.
	hostedSearch := slices.ContainsFunc(wire, func(t jsonv.Value) bool { return strings.HasPrefix(t.Get("type").Str(), "tool_search") })
	for i, definition := range wire {
		if isHosted(definition) {
			s.hosted[cmp.Or(definition.Get("name").Str(), definition.Get("type").Str())] = true
			continue
		}
		function, err := decodeTool(definition, fmt.Sprintf("tools[%d]", i))
		if err != nil {
			f.Check(err)
			break
		}
		function.Deferred = definition.Get("defer_loading").Bool() && !hostedSearch
		s.add(&tool{Tool: function, shown: !function.Deferred})
	}
	return s
}

func (s *toolSet) add(t *tool) {
	s.all = append(s.all, t)
	if s.byName[t.Name] == nil { // of two with one name, the first is used
		s.byName[t.Name] = t
	}
}

// offer words a tool that a message refers to. It is where the model first sees a deferred one.
func (s *toolSet) offer(name string) string {
	t := s.byName[name]
	if t != nil {
		t.withdrawn = false
	}
	if t == nil || t.shown { // once is enough, and it bounds the prompt by the request
		return api.Offer(idem.Tool{Name: name})
	}
	t.shown = true
	return api.Offer(t.Tool)
}

// change applies a tool_addition or a tool_removal, and returns what the model is told of it.
func (s *toolSet) change(block jsonv.Value) ([]idem.Part, error) {
	reference := block.Get("tool")
	kind, name := reference.Get("type").Str(), reference.Get("name").Str()
	switch definition := reference.Get("definition"); {
	case strings.HasPrefix(kind, "mcp_") || isHosted(definition):
		s.hosted[cmp.Or(definition.Get("name").Str(), name, kind)] = true
		return nil, nil
	case !api.Missing(definition):
		function, err := decodeTool(definition, "tool.definition")
		if err != nil {
			return nil, err
		}
		name = function.Name
		s.redefine(function)
	case name == "":
		return nil, errors.New("tool.name is missing")
	case s.byName[name] == nil && s.hosted[name]:
		return nil, nil
	case s.byName[name] == nil:
		return nil, fmt.Errorf("tool.name is %.80q, which is not among the tools", name)
	}
	if block.Get("type").Str() == "tool_removal" {
		s.byName[name].withdrawn = true
		return idem.Text("You may no longer call the tool " + name + "."), nil
	}
	return idem.Text(s.offer(name)), nil
}

func (s *toolSet) redefine(function idem.Tool) {
	function.Deferred = true
	if old := s.byName[function.Name]; old != nil {
		*old = tool{Tool: function}
	} else {
		s.add(&tool{Tool: function})
	}
}

// offered returns the tools that the next turn may call.
func (s *toolSet) offered() (tools []idem.Tool) {
	for _, t := range s.all {
		if !s.byName[t.Name].withdrawn {
			tools = append(tools, t.Tool)
		}
	}
	return tools
}

func (s *toolSet) decodeChoice(f *api.Fields, c *idem.Conversation) {
	c.SingleCall = f.Flag("disable_parallel_tool_use") || c.SingleCall
	switch name := f.Text("name"); f.Text("type") {
	case "", "auto":
	case "none":
		c.ToolChoice.Mode = idem.ChoiceNone
	case "any":
		c.ToolChoice.Mode = idem.ChoiceRequired
	case "tool":
		if s.hosted[name] {
			f.Refuse("name", "is %.80q, but hosted tools cannot be run here", name)
		}
		c.ToolChoice = idem.ToolChoice{Mode: idem.ChoiceNamed, Name: name}
	default:
		f.Refuse("type", "must be auto, any, tool or none")
	}
}
