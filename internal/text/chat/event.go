package chat

import "strings"

// EventKind says what an Event carries.
type EventKind uint8

// The kinds of event. Reasoning comes first; text and calls may then alternate. Calls never overlap.
const (
	ReasoningDelta EventKind = iota + 1
	TextDelta
	CallStart // Call has the name, and no arguments yet
	CallDelta // Text is the next piece of the arguments
	CallEnd   // missing when the output stops inside the call
)

// Event is one step of a streamed reply.
type Event struct {
	Kind  EventKind
	Text  string   // for the deltas; never empty
	Index int      // for the call events: which call of the reply, from 0
	Call  ToolCall // for CallStart
}

// Reply is a whole answer.
type Reply struct {
	Reasoning string
	Text      string
	Calls     []ToolCall
}

// Fold joins a stream into its reply, so that a plain answer cannot differ from a streamed one.
func Fold(events []Event) Reply {
	var reply Reply
	var reasoning, text, arguments strings.Builder
	for _, e := range events {
		switch e.Kind {
		case ReasoningDelta:
			reasoning.WriteString(e.Text)
		case TextDelta:
			text.WriteString(e.Text)
		case CallStart:
			reply.Calls = append(reply.Calls, e.Call)
			arguments.Reset()
		case CallDelta:
			arguments.WriteString(e.Text)
			reply.Calls[e.Index].Arguments = arguments.String()
		case CallEnd:
		}
	}
	reply.Reasoning, reply.Text = reasoning.String(), text.String()
	return reply
}

// Finish is why a reply ended.
type Finish string

// The reasons, by their Chat Completions names.
const (
	FinishStop      Finish = "stop"
	FinishLength    Finish = "length"
	FinishToolCalls Finish = "tool_calls"
)
