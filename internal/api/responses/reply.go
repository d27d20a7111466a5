package responses

import (
	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

const responsePrefix = "resp_"

// The states of a response and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

type response struct {
	ID                string   `json:"id"`
	Object            string   `json:"object"`
	CreatedAt         int64    `json:"created_at"`
	Status            string   `json:"status"`
	Model             string   `json:"model"`
	Output            []object `json:"output"`
	Error             object   `json:"error"`
	IncompleteDetails object   `json:"incomplete_details"`
	Usage             object   `json:"usage"`
	Temperature       *float64 `json:"temperature"`
	TopP              *float64 `json:"top_p"`
	echoed
	*api.Receipt
}

type encoder struct {
	*api.Exchange
	past     *history
	response response
	blocks   api.Blocks
	sequence int // of the next event
}

func newEncoder(x *api.Exchange, echo echoed, settings *idem.Settings, past *history) *encoder {
	return &encoder{Exchange: x, past: past, response: response{
		ID: api.NewID(responsePrefix), Object: "response", CreatedAt: x.Created.Unix(), Status: inProgress,
		Model: x.Model.Info().Name, Output: []object{}, Temperature: settings.Temperature, TopP: settings.TopP, echoed: echo,
	}}
}

// Collect implements api.Encoder.
func (e *encoder) Collect(event idem.Event) int {
	e.blocks.Collect(event.Deltas)
	return 0
}

// Whole implements api.Encoder.
func (e *encoder) Whole(reply *idem.Reply) any {
	blocks := e.blocks.Whole(reply.Choices[0].Finish)
	for _, b := range blocks {
		e.response.Output = append(e.response.Output, e.finishedItem(b))
	}
	e.finish(reply, blocks)
	return &e.response
}

// finish completes the response and stores it, before the client can know of it.
func (e *encoder) finish(reply *idem.Reply, blocks []*api.Block) {
	r, u := &e.response, reply.Usage
	r.Status, r.Receipt = completed, e.Receipt(reply)
	if reply.Choices[0].Finish == idem.FinishLength {
		r.Status, r.IncompleteDetails = incomplete, object{"reason": "max_output_tokens"}
	}
	r.Usage = object{
		"input_tokens": u.PromptTokens, "output_tokens": u.GeneratedTokens, "total_tokens": u.PromptTokens + u.GeneratedTokens,
		"input_tokens_details":  object{"cached_tokens": u.CachedTokens, "cache_write_tokens": 0},
		"output_tokens_details": object{"reasoning_tokens": reply.Choices[0].ReasoningTokens},
	}
	if r.Store {
		output := make([]idem.Message, len(blocks))
		for i, b := range blocks {
			output[i] = e.message(b)
		}
		stored := record{id: r.ID, input: e.past.messages, output: output, tools: e.past.added, effort: e.past.effort}
		if !e.Images {
			stored.input = withoutImageData(stored.input)
		}
		r.Store = e.past.store.put(stored, StoreBytes(e.Model.Info().Memory))
	}
}

// message is what addItem would make of a block's item.
func (e *encoder) message(b *api.Block) idem.Message {
	m := idem.Message{Role: idem.Assistant}
	switch b.Kind {
	case api.ReasoningBlock:
		m.Reasoning = b.Text()
	case api.TextBlock:
		m.Content = idem.Text(b.Text())
	case api.CallBlock:
		call := b.Call
		call.ID, call.Arguments = e.callID(b), b.Text()
		m.ToolCalls = []idem.ToolCall{call}
	}
	return m
}

func (e *encoder) callID(b *api.Block) string { return e.CallID("call_", 0, b.CallIndex) }

// itemKind holds the names that differ between the kinds of output item.
type itemKind struct {
	name, idPrefix string
	events         string // the stem of its delta and done events
	textKey        string
}

func kindOf(b *api.Block) itemKind {
	switch {
	case b.Kind == api.ReasoningBlock:
		return itemKind{"reasoning", "rs", "response.reasoning_text", "text"}
	case b.Kind == api.TextBlock:
		return itemKind{"message", "msg", "response.output_text", "text"}
	case b.Call.Custom:
		return itemKind{"custom_tool_call", "ctc", "response.custom_tool_call_input", "input"}
	default:
		return itemKind{"function_call", "fc", "response.function_call_arguments", "arguments"}
	}
}

func (e *encoder) itemID(b *api.Block) string {
	return itemID(kindOf(b).idPrefix, e.response.ID, b.Index)
}

// newItem words a block that has just opened.
func (e *encoder) newItem(b *api.Block) object {
	kind := kindOf(b)
	item := object{"type": kind.name, "id": e.itemID(b), "status": inProgress}
	switch b.Kind {
	case api.ReasoningBlock:
		item["summary"], item["content"] = []object{}, []object{}
	case api.TextBlock:
		item["role"], item["content"] = idem.Assistant, []object{}
	case api.CallBlock:
		item["call_id"], item["name"], item[kind.textKey] = e.callID(b), b.Call.Name, ""
		if b.Call.Namespace != "" {
			item["namespace"] = b.Call.Namespace
		}
	}
	return item
}

func (e *encoder) finishedItem(b *api.Block) object {
	item := e.newItem(b)
	item["status"] = incomplete
	if b.Complete {
		item["status"] = completed
	}
	if b.Kind == api.CallBlock {
		item[kindOf(b).textKey] = b.Text()
	} else {
		item["content"] = []object{contentPart(b)}
	}
	return item
}

// contentPart words what a block of reasoning or text holds so far.
func contentPart(b *api.Block) object {
	if b.Kind == api.ReasoningBlock {
		return object{"type": "reasoning_text", "text": b.Text()}
	}
	return object{"type": "output_text", "text": b.Text(), "annotations": []object{}, "logprobs": []object{}}
}
