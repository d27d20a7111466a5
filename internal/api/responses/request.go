package responses

import (
	"slices"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// echoed are the fields of a request that its response repeats.
type echoed struct {
	Instructions       jsonv.Value `json:"instructions"`
	PreviousResponseID jsonv.Value `json:"previous_response_id"`
	MaxOutputTokens    *int        `json:"max_output_tokens"`
	Tools              jsonv.Value `json:"tools"`
	ToolChoice         jsonv.Value `json:"tool_choice"`
	ParallelToolCalls  bool        `json:"parallel_tool_calls"`
	Reasoning          jsonv.Value `json:"reasoning"`
	Text               jsonv.Value `json:"text"`
	Metadata           jsonv.Value `json:"metadata"`
	Store              bool        `json:"store"`
}

// echoCopies is how many times over the echoed fields are in memory while a response is encoded.
const echoCopies = 6

func readEchoed(f *api.Fields) echoed {
	e := echoed{
		Instructions: f.Value("instructions"), PreviousResponseID: f.Value("previous_response_id"), MaxOutputTokens: f.Int("max_output_tokens"),
		Tools: jsonv.NewArray(f.List("tools")...), ToolChoice: f.Value("tool_choice"), ParallelToolCalls: api.Or(f.Bool("parallel_tool_calls"), true),
		Reasoning: f.Value("reasoning"), Text: f.Value("text"), Metadata: f.Value("metadata"), Store: api.Or(f.Bool("store"), true),
	}
	if e.ToolChoice.IsZero() { // the SDKs' types have no null for it
		e.ToolChoice = jsonv.NewString("auto")
	}
	f.Take(echoCopies * api.Size(jsonv.NewArray(e.Instructions, e.Tools, e.ToolChoice, e.Reasoning, e.Text, e.Metadata)))
	return e
}

var unsupported = []api.Unsupported{
	{Name: "background", Neutral: "false", Advice: "stream the response instead"},
	{Name: "conversation", Advice: "send previous_response_id or the whole input"},
	{Name: "prompt", Advice: "send instructions"},
	{Name: "moderation"},
}

// Decode implements api.Dialect.
func (d *Dialect) Decode(f *api.Fields) *api.Request {
	request, echo := api.NewRequest(f), readEchoed(f)
	request.StreamsOverflow = true // Codex recognises it only in response.failed
	request.ReadLimit(f, false)
	var formats api.Formats
	formats.ReadTyped(f.Object("text"), "format", false)
	c := request.Converse(f, formats)

	past := history{store: d.store}
	f.Check(past.offered.add(echo.Tools.Items(), "tools", ""))
	f.Check(past.decode(f.Text("previous_response_id"), f.Value("input")))
	f.Take(int64(past.recalled))
	c.Messages = past.messages
	// Instructions are not part of the stored history: each request brings its own.
	if text := f.Text("instructions"); text != "" {
		c.Messages = slices.Concat([]idem.Message{{Role: idem.System, Content: idem.Text(text)}}, c.Messages)
	}
	switch past.effort {
	case "":
	case "none":
		c.Thinking = idem.Thinking{Mode: idem.ThinkingOff}
	default:
		c.Thinking.Mode, c.Thinking.Effort = idem.ThinkingOn, past.effort
	}
	var err error
	c.Tools, c.ToolChoice, err = decodeToolChoice(f.Value("tool_choice"), past.offered.with(past.added))
	f.Check(err)
	request.LeftOut(past.offered.hosted, "hosted tools")
	request.LeftOut(past.hosted, "items of hosted tools")
	request.LeftOut(past.encrypted, "texts that another provider encrypted")

	if slices.Contains(f.Texts("include"), "message.output_text.logprobs") {
		f.Refuse("include", "asks for log-probabilities, which need /v1/chat/completions")
	}
	f.Ignore("client_metadata", "max_tool_calls", "stream_options", "truncation")
	f.RefuseUnlessNeutral(unsupported...)
	f.RefuseForeign()
	request.NewEncoder = func(x *api.Exchange) api.Encoder { return newEncoder(x, echo, &request.Settings, &past) }
	return request
}
