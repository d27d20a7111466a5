package responses

import (
	"cmp"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/openai"
)

func (e *encoder) send(w *api.EventWriter, name string, fields object) {
	fields["type"], fields["sequence_number"] = name, e.sequence
	e.sequence++
	w.Send(name, fields)
}

// sendStatus sends the response as it stands, in the event that is named after its status.
func (e *encoder) sendStatus(w *api.EventWriter) {
	e.send(w, "response."+e.response.Status, object{"response": &e.response})
}

// Start implements api.Encoder.
func (e *encoder) Start(w *api.EventWriter) {
	e.send(w, "response.created", object{"response": &e.response})
	e.sendStatus(w)
}

// Event implements api.Encoder.
func (e *encoder) Event(w *api.EventWriter, event idem.Event) {
	e.blocks.Add(event.Deltas, itemEvents{e, w})
}

// KeepAlive implements api.Encoder.
func (e *encoder) KeepAlive(w *api.EventWriter) { e.sendStatus(w) }

// End implements api.Encoder.
func (e *encoder) End(w *api.EventWriter, reply *idem.Reply) {
	e.blocks.End(reply.Choices[0].Finish, itemEvents{e, w})
	e.finish(reply, e.blocks.All)
	e.sendStatus(w)
}

// Fail implements api.Encoder. An open item is never finished, since Codex runs the calls that are.
func (e *encoder) Fail(w *api.EventWriter, failure *api.Error) {
	e.response.Status = failed
	e.response.Error = object{"code": cmp.Or(failure.Code, "server_error"), "message": openai.ErrorMessage(failure)}
	e.sendStatus(w)
}

// itemEvents implements api.BlockListener.
type itemEvents struct {
	*encoder
	w *api.EventWriter
}

func (s itemEvents) Opened(b *api.Block) {
	s.send(s.w, "response.output_item.added", object{"output_index": b.Index, "item": s.newItem(b)})
	if b.Kind != api.CallBlock {
		s.sendWithin(b, "response.content_part.added", object{"part": contentPart(b)})
	}
}

func (s itemEvents) Grew(b *api.Block, text string) { s.sendText(b, ".delta", "delta", text) }

func (s itemEvents) Closed(b *api.Block) {
	s.sendText(b, ".done", kindOf(b).textKey, b.Text())
	if b.Kind != api.CallBlock {
		s.sendWithin(b, "response.content_part.done", object{"part": contentPart(b)})
	}
	item := s.finishedItem(b)
	s.response.Output = append(s.response.Output, item)
	s.send(s.w, "response.output_item.done", object{"output_index": b.Index, "item": item})
}

func (s itemEvents) sendText(b *api.Block, suffix, key, text string) {
	fields := object{key: text}
	if b.Kind == api.TextBlock {
		fields["logprobs"] = []object{}
	}
	s.sendWithin(b, kindOf(b).events+suffix, fields)
}

// sendWithin sends an event about the inside of an item.
func (s itemEvents) sendWithin(b *api.Block, name string, fields object) {
	fields["item_id"], fields["output_index"] = s.itemID(b), b.Index
	if b.Kind != api.CallBlock {
		fields["content_index"] = 0
	}
	s.send(s.w, name, fields)
}
