package openai

import (
	"fmt"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// decodeTools leaves out tools that the server would have to run itself, since one in an agent's list
// must not fail every request.
func decodeTools(wire []jsonv.Value) (tools []idem.Tool, notes []string, err error) {
	hosted := 0
	for i, definition := range wire {
		switch kind := definition.Get("type").Str(); {
		case kind == "custom":
			return nil, nil, api.Invalid("tools", "tools[%d] is a custom tool, which this route does not take; describe it as a function", i)
		case kind != "function" && kind != "":
			hosted++
			continue
		}
		tool, err := api.Function(definition.Get("function"), fmt.Sprintf("tools[%d].function", i), "parameters")
		if err != nil {
			return nil, nil, err
		}
		tool.Definition = api.Public(definition)
		tools = append(tools, tool)
	}
	return tools, api.LeftOut(hosted, "hosted tools"), nil
}

func decodeToolChoice(v jsonv.Value) (idem.ToolChoice, error) {
	switch name := v.Get("function").Get("name").Str(); {
	case api.Missing(v) || v.Str() == "auto":
		return idem.ToolChoice{Mode: idem.ChoiceAuto}, nil
	case v.Str() == "none":
		return idem.ToolChoice{Mode: idem.ChoiceNone}, nil
	case v.Str() == "required":
		return idem.ToolChoice{Mode: idem.ChoiceRequired}, nil
	case name != "":
		return idem.ToolChoice{Mode: idem.ChoiceNamed, Name: name}, nil
	default:
		return idem.ToolChoice{}, api.Invalid("tool_choice",
			`tool_choice must be "none", "auto", "required" or {"type": "function", "function": {"name": …}}; hosted tools cannot be run here`)
	}
}
