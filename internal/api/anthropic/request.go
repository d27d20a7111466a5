package anthropic

import (
	"cmp"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

var unsupported = []api.Unsupported{
	{Name: "thread", Advice: "send the whole history"},
	{Name: "resumption", Neutral: `{"type":"disabled"}`, Advice: "end the history with the answer so far"},
	{Name: "compaction", Advice: "ask for a summary in a message"},
}

// Decode implements api.Dialect.
func (Messages) Decode(f *api.Fields) *api.Request {
	request := api.NewRequest(f)
	request.ReadLimit(f, true)

	// This API has no switch for it: a format is always a promise.
	var formats api.Formats
	output := f.Object("output_config")
	formats.ReadTyped(output, "format", true)
	formats.ReadTyped(f, "output_format", true) // where the beta had it
	c := request.Converse(f, formats)

	past := history{tools: newToolSet(f), effort: output.Text("effort")}
	f.Check(past.decode(f.Value("system"), f.List("messages")))
	c.Messages, c.Tools, c.Continue = past.messages, past.tools.offered(), past.endsInAssistant
	if c.Thinking.Mode != idem.ThinkingOff {
		c.Thinking.Effort = cmp.Or(past.effort, c.Thinking.Effort)
	}
	past.tools.decodeChoice(f.Object("tool_choice"), c)
	request.LeftOut(len(past.tools.hosted)+len(f.List("mcp_servers")), "hosted tools")
	request.LeftOut(past.hosted, "blocks of hosted tools")

	f.Ignore("cache_control", "container", "inference_geo", "speed", "billing_policy", "fallbacks", "fallback_credit_token", "diagnostics")
	f.RefuseUnlessNeutral(unsupported...)
	f.RefuseForeign()
	request.NewEncoder = newEncoder
	return request
}
