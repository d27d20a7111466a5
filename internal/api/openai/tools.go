package openai

import (
	"fmt"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/jsonv"
)

// decodeTools leaves out tools that the server would have to run itself, since one in an agent's list
// must not fail every request.
func decodeTools(wire []idem.JSON) (tools []idem.Tool, notes []string, err error) {
	hosted := 0
	for i, definition := range wire {
		function := definition.Get("function")
		switch kind := definition.Get("type").Str(); {
		case kind == "custom":
			return nil, nil, api.Invalid("tools", "tools[%d] is a custom tool, which this route does not take; describe it as a function", i)
		case kind != "function" && kind != "":
			hosted++
			continue
		case function.Get("name").Str() == "":
			return nil, nil, api.Invalid("tools", "tools[%d].function.name is missing", i)
		}
		tool := idem.Tool{
			Name: function.Get("name").Str(), Description: function.Get("description").Str(),
			Strict: function.Get("strict").Bool(), Definition: definition,
		}
		if parameters := function.Get("parameters"); parameters.Kind() == jsonv.Object {
			tool.Parameters = parameters
		} else if !api.Missing(parameters) {
			return nil, nil, api.Invalid("tools", "tools[%d].function.parameters must be a JSON Schema object", i)
		}
		tools = append(tools, tool)
	}
	if hosted > 0 {
		notes = []string{fmt.Sprintf("left out %d hosted tools", hosted)}
	}
	return tools, notes, nil
}

func decodeToolChoice(v idem.JSON) (idem.ToolChoice, error) {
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
