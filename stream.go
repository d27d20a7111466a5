package idem

import "time"

// Stream is an answer in progress. Either call Wait or cancel the request's context, so that it is
// released. A slow reader holds up no other request.
type Stream struct {
	Prompt []int32 // the tokens that are being continued
	Seed   int64   // gives the same answer again when it is passed in Settings
	Cut    bool    // Infill left some of the texts out

	events chan Event
	reply  Reply // set, like err, before events is closed
	err    error
}

// Events delivers the answer step by step, and is closed at its end. The steps of different choices
// are interleaved.
func (s *Stream) Events() <-chan Event { return s.events }

// Wait discards any unread events and returns the whole answer, which is all events joined.
// With an error, the reply holds what came before it.
func (s *Stream) Wait() (*Reply, error) {
	for range s.events {
	}
	return &s.reply, s.err
}

// Event is what one token, or the end, adds to a choice.
type Event struct {
	Choice int
	Token  *Token // nil at the end
	Prompt bool   // Token is one of the prompt's, for Settings.PromptLogprobs. The first one's Logprob is NaN.
	// Deltas is empty while text is held back because it may be part of a character, a stop string or a tag.
	Deltas []Delta
}

// Delta is one step of an answer.
type Delta struct {
	Kind  EventKind
	Text  string   // of a ReasoningDelta, TextDelta or CallDelta; never empty
	Index int      // of a call among those of the answer, from 0
	Call  ToolCall // of a CallStart
}

// EventKind says what a Delta holds.
type EventKind uint8

// The kinds of Delta. Reasoning comes first; text and calls may then alternate. Calls never overlap.
const (
	ReasoningDelta EventKind = iota + 1
	TextDelta
	CallStart // Call has the name, and no arguments yet
	CallDelta // Text is the next piece of the arguments
	CallEnd   // missing when the answer stops inside the call
)

// Token is a generated token. Log-probabilities are those of the raw row of logits.
type Token struct {
	ID      int32
	Logprob float32
	Text    string  // its bytes, which need not be whole characters
	Top     []Token // the likeliest tokens at this place, in order
}

// Reply is a whole answer.
type Reply struct {
	Choices []Choice
	Usage   Usage
}

// Choice is one answer to a prompt.
type Choice struct {
	Text            string
	Reasoning       string
	ToolCalls       []ToolCall
	Deltas          []Delta // the same three, in the order and the pieces in which they were written
	Tokens          []Token // all that were drawn, with the end token or those of the stop string
	ReasoningTokens int     // how many of them it took to write the reasoning
	Prompt          []Token // for Settings.PromptLogprobs
	Finish          Finish
	ContextFull     bool   // it was the end of the context, and not MaxTokens, that gave FinishLength
	Stop            string // the stop string that ended it, if one did
	Digest          string // hex SHA-256 of the bytes that Settings.Logits would receive
}

// Finish is why an answer ended.
type Finish string

// The ways for an answer to end.
const (
	FinishStop      Finish = "stop"   // an end token or a stop string
	FinishLength    Finish = "length" // Settings.MaxTokens or the end of the context
	FinishToolCalls Finish = "tool_calls"
)

// Usage is what a reply cost. The prompt counts once, however many choices there are.
type Usage struct {
	PromptTokens    int
	CachedTokens    int // of the prompt
	ComputedTokens  int // of the prompt; the rest of it, unless the request ended early
	GeneratedTokens int
	DraftedTokens   int // guesses that were verified
	AcceptedTokens  int // those of them that were right, and so saved a pass
	// CacheMiss says, for people to read, why the cache held no more of the prompt.
	CacheMiss string
	// QueueTime runs until work starts, PromptTime from there to the first token, GenerateTime to the last.
	QueueTime, PromptTime, GenerateTime time.Duration
}
