package anthropic

import (
	"crypto/sha256"
	"encoding/base64"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

type message struct {
	ID      string    `json:"id"`
	Type    string    `json:"type"`
	Role    idem.Role `json:"role"`
	Model   string    `json:"model"`
	Content []object  `json:"content"`
	ending
	Usage usage `json:"usage"`
	*api.Receipt
}

type ending struct {
	StopReason   *string `json:"stop_reason"`
	StopSequence *string `json:"stop_sequence"`
}

func newEnding(choice *idem.Choice) ending {
	switch {
	case choice.ContextFull:
		return ending{StopReason: new("model_context_window_exceeded")}
	case choice.Finish == idem.FinishLength:
		return ending{StopReason: new("max_tokens")}
	case choice.Finish == idem.FinishToolCalls:
		return ending{StopReason: new("tool_use")}
	case choice.Stop != "":
		return ending{StopReason: new("stop_sequence"), StopSequence: &choice.Stop}
	default:
		return ending{StopReason: new("end_turn")}
	}
}

// usage's three inputs add up to the prompt. Filling the cache costs nothing, so it is not counted apart.
type usage struct {
	Input         int `json:"input_tokens"`
	CacheCreation int `json:"cache_creation_input_tokens"`
	CacheRead     int `json:"cache_read_input_tokens"`
	Output        int `json:"output_tokens"`
}

func newUsage(u idem.Usage) usage {
	return usage{Input: u.PromptTokens - u.CachedTokens, CacheRead: u.CachedTokens, Output: u.GeneratedTokens}
}

type encoder struct {
	*api.Exchange
	blocks api.Blocks
}

func newEncoder(x *api.Exchange) api.Encoder { return &encoder{Exchange: x} }

func (e *encoder) emptyMessage() *message {
	return &message{ID: api.NewID("msg_"), Type: "message", Role: idem.Assistant, Model: e.Model.Info().Name, Content: []object{}}
}

// Collect implements api.Encoder.
func (e *encoder) Collect(event idem.Event) int {
	e.blocks.Collect(event.Deltas)
	return 0
}

// Whole implements api.Encoder.
func (e *encoder) Whole(reply *idem.Reply) any {
	m, choice := e.emptyMessage(), &reply.Choices[0]
	m.ending, m.Usage, m.Receipt = newEnding(choice), newUsage(reply.Usage), e.Receipt(reply)
	for _, b := range e.blocks.Whole(choice.Finish) {
		m.Content = append(m.Content, e.block(b))
	}
	return m
}

// block words what b holds so far.
func (e *encoder) block(b *api.Block) object {
	switch b.Kind {
	case api.ReasoningBlock:
		return object{"type": "thinking", "thinking": b.Text(), "signature": signature(b.Text())}
	case api.TextBlock:
		return object{"type": "text", "text": b.Text()}
	default:
		input, err := jsonv.Parse(b.Text())
		if err != nil || input.Kind() != jsonv.Object { // not begun, or cut short
			input = jsonv.NewObject()
		}
		return object{"type": "tool_use", "id": e.CallID("toolu_", 0, b.CallIndex), "name": b.Call.Name, "input": input}
	}
}

// signature exists because clients drop a thinking block that has none. It is never checked: the client
// may write what it likes in its own history.
func signature(reasoning string) string {
	if reasoning == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(reasoning))
	return base64.StdEncoding.EncodeToString(sum[:])
}
