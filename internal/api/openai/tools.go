package openai

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// decodeTools leaves out tools that the server would have to run itself, since one in an agent's list
// must not fail every request.
func decodeTools(f *api.Fields, request *api.Request) {
	c, hosted := request.Conversation, 0
	if f.Has("web_search_options") {
		hosted++
	}
	for i, definition := range f.List("tools") {
		switch definition.Get("type").Str() {
		case "function", "":
			addFunction(f, c, definition, fmt.Sprintf("tools[%d].function", i))
		case "custom":
			f.Check(api.Invalid("tools", "tools[%d] is a custom tool, which this route does not take; describe it as a function", i))
		default:
			hosted++
		}
	}
	request.LeftOut(hosted, "hosted tools")
	decodeToolChoice(f, c)
	f.RefuseUnlessNeutral(api.Unsupported{Name: "function_call", Neutral: `"auto", "none"`, Advice: "with tools, send tool_choice"})
}

func addFunction(f *api.Fields, c *idem.Conversation, definition jsonv.Value, path string) {
	tool, err := api.Function(definition.Get("function"), path, "parameters")
	f.Check(err)
	if err == nil {
		tool.Definition = api.Public(definition)
		c.Tools = append(c.Tools, tool)
	}
}

func decodeToolChoice(f *api.Fields, c *idem.Conversation) {
	v := f.Value("tool_choice")
	mode, name := v.Str(), v.Get("function").Get("name").Str()
	if allowed := v.Get("allowed_tools"); v.Get("type").Str() == "allowed_tools" {
		names := map[string]bool{}
		for _, tool := range allowed.Get("tools").Items() {
			names[tool.Get("function").Get("name").Str()] = true
		}
		mode, c.Tools = allowed.Get("mode").Str(), slices.DeleteFunc(c.Tools, func(t idem.Tool) bool { return !names[t.Name] })
	}
	switch choice, isMode := api.ChoiceModes[mode]; {
	case isMode || v.IsZero():
		c.ToolChoice = choice
	case name != "":
		c.ToolChoice = idem.ToolChoice{Mode: idem.ChoiceNamed, Name: name}
	default:
		f.Refuse("tool_choice", `must be "none", "auto", "required", a function or allowed_tools; hosted tools cannot be run here`)
	}
}

// decodeFunctions reads the fields that came before tools and tool_choice. Their reply has room for one call.
func decodeFunctions(f *api.Fields, c *idem.Conversation) {
	if len(f.List("tools")) > 0 {
		f.Refuse("functions", "cannot be combined with tools")
	}
	for i, function := range f.List("functions") {
		definition := jsonv.NewObject(jsonv.Member{Key: "type", Value: jsonv.NewString("function")}, jsonv.Member{Key: "function", Value: function})
		addFunction(f, c, definition, fmt.Sprintf("functions[%d]", i))
	}
	c.SingleCall = true
	param, v := f.Find("function_call", "tool_choice")
	switch choice, isMode := api.ChoiceModes[v.Str()]; {
	case isMode || v.IsZero():
		c.ToolChoice = choice
	case v.Get("name").Str() != "":
		c.ToolChoice = idem.ToolChoice{Mode: idem.ChoiceNamed, Name: v.Get("name").Str()}
	default:
		f.Refuse(param, `must be "none", "auto" or {"name": …}`)
	}
}
