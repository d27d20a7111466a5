package ollama

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// logprobBytes is what a token with its log-probability takes in a reply that is not streamed.
const logprobBytes = 256

// piece is what one line of a stream says, or a whole reply.
type piece struct {
	text, thinking strings.Builder
	calls          []object
	logprobs       []logprob
}

type logprob struct {
	Token   string    `json:"token"`
	Logprob float64   `json:"logprob"`
	Top     []logprob `json:"top_logprobs,omitempty"`
}

func newLogprob(token *idem.Token) logprob {
	l := logprob{Token: token.Text, Logprob: float64(token.Logprob)}
	for i := range token.Top {
		l.Top = append(l.Top, newLogprob(&token.Top[i]))
	}
	return l
}

type encoder struct {
	*api.Exchange
	chat, logprobs bool

	whole     piece
	call      idem.ToolCall   // the one being written; ollama sends a call only once it is complete
	arguments strings.Builder // of that call
}

func (e *encoder) add(p *piece, event idem.Event) (bytes int) {
	for _, d := range event.Deltas {
		switch d.Kind {
		case idem.ReasoningDelta:
			p.thinking.WriteString(d.Text)
		case idem.TextDelta:
			p.text.WriteString(d.Text)
		case idem.CallStart:
			e.call = d.Call
			e.arguments.Reset()
		case idem.CallDelta:
			e.arguments.WriteString(d.Text)
		case idem.CallEnd:
			function := object{"index": d.Index, "name": e.call.Name, "arguments": json.RawMessage(e.arguments.String())}
			p.calls = append(p.calls, object{"id": e.CallID("call_", 0, d.Index), "function": function})
		}
	}
	if !e.logprobs || event.Token == nil {
		return 0
	}
	p.logprobs = append(p.logprobs, newLogprob(event.Token))
	return (1 + len(event.Token.Top)) * logprobBytes
}

func (e *encoder) chunk(p *piece) object {
	chunk := object{"model": e.Model.Info().Name, "created_at": time.Now().UTC(), "done": false}
	holder := chunk
	if e.chat {
		holder = object{"role": idem.Assistant, "content": p.text.String()}
		chunk["message"] = holder
	} else {
		chunk["response"] = p.text.String()
	}
	if p.thinking.Len() > 0 {
		holder["thinking"] = p.thinking.String()
	}
	if p.calls != nil {
		holder["tool_calls"] = p.calls
	}
	if p.logprobs != nil {
		chunk["logprobs"] = p.logprobs
	}
	return chunk
}

// Collect implements api.Encoder.
func (e *encoder) Collect(event idem.Event) int { return e.add(&e.whole, event) }

// Whole implements api.Encoder. In a stream nothing has been collected, and it is the last line.
func (e *encoder) Whole(reply *idem.Reply) any {
	last, u, receipt := e.chunk(&e.whole), reply.Usage, e.Receipt(reply)
	last["done"], last["done_reason"] = true, idem.FinishStop
	if reply.Choices[0].Finish == idem.FinishLength {
		last["done_reason"] = idem.FinishLength
	}
	last["total_duration"], last["load_duration"] = time.Since(e.Created), u.QueueTime
	last["prompt_eval_count"], last["prompt_eval_duration"] = u.PromptTokens, u.PromptTime
	last["eval_count"], last["eval_duration"] = u.GeneratedTokens, u.GenerateTime
	last["seed"], last["system_fingerprint"], last["timings"] = receipt.Seed, receipt.Fingerprint, receipt.Timings
	if receipt.Digest != "" {
		last["logits_digest"] = receipt.Digest
	}
	return last
}

// Start implements api.Encoder.
func (*encoder) Start(*api.EventWriter) {}

// Event implements api.Encoder.
func (e *encoder) Event(w *api.EventWriter, event idem.Event) {
	var p piece
	e.add(&p, event)
	if p.text.Len()+p.thinking.Len()+len(p.calls)+len(p.logprobs) > 0 {
		w.SendLine(e.chunk(&p))
	}
}

// KeepAlive implements api.Encoder.
func (e *encoder) KeepAlive(w *api.EventWriter) { w.SendLine(e.chunk(&piece{})) }

// End implements api.Encoder.
func (e *encoder) End(w *api.EventWriter, reply *idem.Reply) { w.SendLine(e.Whole(reply)) }

// Fail implements api.Encoder.
func (*encoder) Fail(w *api.EventWriter, failure *api.Error) { w.SendLine(Errors{}.ErrorBody(failure)) }
