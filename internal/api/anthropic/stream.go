package anthropic

import (
	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

func send(w *api.EventWriter, name string, fields object) {
	fields["type"] = name
	w.Send(name, fields)
}

// Start implements api.Encoder. What the cache holds is not known yet, so End restates the usage.
func (e *encoder) Start(w *api.EventWriter) {
	m := e.emptyMessage()
	m.Usage.Input = len(e.Prompts[0])
	send(w, "message_start", object{"message": m})
}

// Event implements api.Encoder.
func (e *encoder) Event(w *api.EventWriter, event idem.Event) {
	e.blocks.Add(event.Deltas, blockEvents{e, w})
}

// KeepAlive implements api.Encoder.
func (e *encoder) KeepAlive(w *api.EventWriter) { send(w, "ping", object{}) }

// End implements api.Encoder.
func (e *encoder) End(w *api.EventWriter, reply *idem.Reply) {
	const name = "message_delta"
	choice := &reply.Choices[0]
	e.blocks.End(choice.Finish, blockEvents{e, w})
	w.Send(name, struct {
		Type  string `json:"type"`
		Delta ending `json:"delta"`
		Usage usage  `json:"usage"`
		*api.Receipt
	}{name, newEnding(choice), newUsage(reply.Usage), e.Receipt(reply)})
	send(w, "message_stop", object{})
}

// Fail implements api.Encoder.
func (e *encoder) Fail(w *api.EventWriter, failure *api.Error) {
	w.Send("error", Messages{}.ErrorBody(failure))
}

// blockEvents implements api.BlockListener.
type blockEvents struct {
	*encoder
	w *api.EventWriter
}

func (s blockEvents) Opened(b *api.Block) {
	send(s.w, "content_block_start", object{"index": b.Index, "content_block": s.block(b)})
}

func (s blockEvents) Grew(b *api.Block, text string) {
	switch b.Kind {
	case api.ReasoningBlock:
		s.delta(b, "thinking_delta", "thinking", text)
	case api.TextBlock:
		s.delta(b, "text_delta", "text", text)
	case api.CallBlock:
		s.delta(b, "input_json_delta", "partial_json", text)
	}
}

func (s blockEvents) Closed(b *api.Block) {
	if b.Kind == api.ReasoningBlock {
		s.delta(b, "signature_delta", "signature", signature(b.Text()))
	}
	send(s.w, "content_block_stop", object{"index": b.Index})
}

func (s blockEvents) delta(b *api.Block, kind, key, text string) {
	send(s.w, "content_block_delta", object{"index": b.Index, "delta": object{"type": kind, key: text}})
}
