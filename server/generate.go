package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

const (
	callBytes = 2 << 10 // a call in a reply, besides its arguments
	replyStep = 16 << 10
)

// generation is a route that answers a dialect's requests.
func generation(path string, dialect api.Dialect) route {
	return route{method: http.MethodPost, path: path, errors: dialect, handle: func(c *call) error {
		request, err := c.decode(dialect)
		if err != nil {
			return err
		}
		return naming(request, c.answer(request))
	}}
}

// rendering is a route that reports on the prompt of a dialect's conversations, without running it.
func rendering(path string, dialect api.Dialect, report func(text string, tokens []int32) any) route {
	return route{method: http.MethodPost, path: path, errors: dialect, handle: func(c *call) error {
		request, err := c.decode(dialect)
		if err != nil {
			return err
		}
		text, tokens, err := c.model.RenderContext(c.r.Context(), request.Conversation)
		if err != nil {
			return naming(request, err)
		}
		if err := c.take(encodeGrowth * len(text)); err != nil {
			return err
		}
		return c.reply(report(text, tokens))
	}}
}

// naming makes an error about the format name the field that the request has it in.
func naming(request *api.Request, err error) error {
	if refusal, ok := errors.AsType[*idem.RequestError](err); ok && refusal.Param == "response_format" && request.FormatParam != "" {
		return api.Invalid(request.FormatParam, "%s", refusal.Message)
	}
	return err
}

// finishReading returns the first fault in a body, and else logs the fields that nothing has read and
// chooses the model.
func (c *call) finishReading(f *api.Fields) error {
	if f.Err() != nil {
		return f.Err()
	}
	c.unknown.log(c.opts.Logger, c.route, f.Unread())
	return c.choose(f)
}

func (c *call) decode(dialect api.Dialect) (*api.Request, error) {
	f, err := c.fields()
	if err != nil {
		return nil, err
	}
	request := dialect.Decode(f)
	if err := c.finishReading(f); err != nil {
		return nil, err
	}
	if conversation := request.Conversation; conversation != nil {
		if n := len(conversation.Messages); n > maxMessages {
			return nil, api.Invalid("messages", "there are %d messages, but the limit is %d", n, maxMessages)
		}
		if n := len(conversation.Tools); n > maxTools {
			return nil, api.Invalid("tools", "there are %d tools, but the limit is %d", n, maxTools)
		}
	}
	for _, note := range request.Notes {
		c.logged = append(c.logged, "note", note)
	}
	return request, nil
}

func (c *call) answer(request *api.Request) error {
	ctx, cancel := context.WithCancel(c.r.Context())
	defer cancel()
	exchange := &api.Exchange{Model: c.model.Model, Images: c.model.readsImages(), Created: time.Now()}
	if request.Immediate != nil {
		return c.reply(request.Immediate(exchange))
	}
	stream, err := c.start(ctx, exchange, request)
	if err != nil {
		if failure := api.AsError(err); failure.Overflow != nil && request.Stream && request.StreamsOverflow {
			encoder, out := request.NewEncoder(exchange), c.beginEvents(request)
			encoder.Start(out)
			encoder.Fail(out, failure)
			_ = out.Flush() // the overflow is the error to log
		}
		return err
	}
	c.account.Begin()
	// end waits for the answer, which it first stops if its events could not be taken.
	end := func(failure error) (*idem.Reply, error) {
		if failure != nil {
			cancel()
		}
		reply, err := stream.Wait()
		c.record(reply, exchange.Seed)
		return reply, cmp.Or(failure, err)
	}

	encoder := request.NewEncoder(exchange)
	if !request.Stream {
		reply, err := end(c.collect(stream, encoder))
		if err != nil {
			return err
		}
		return c.reply(encoder.Whole(reply))
	}
	out := c.beginEvents(request)
	encoder.Start(out)
	reply, err := end(c.relay(stream, encoder, out))
	if err != nil {
		encoder.Fail(out, api.AsError(err))
	} else {
		encoder.End(out, reply)
	}
	return cmp.Or(out.Flush(), err)
}

// chargeReply pays for an event's text, and for further bytes that the reply holds. It pays by the step, of
// which requestBytes covers the first, so that few events have to ask.
func (c *call) chargeReply(event idem.Event, bytes int) error {
	for _, d := range event.Deltas {
		bytes += encodeGrowth * len(d.Text)
		if d.Kind == idem.CallStart {
			bytes += callBytes
		}
	}
	c.unpaid += bytes
	if c.unpaid < replyStep {
		return nil
	}
	bytes, c.unpaid = c.unpaid, 0
	return c.take(bytes)
}

// collect takes the events of a reply that is not streamed.
func (c *call) collect(stream progress, encoder api.Encoder) error {
	for event := range stream.Events() {
		if err := c.chargeReply(event, encoder.Collect(event)); err != nil {
			return err
		}
	}
	return nil
}

// relay passes events on until the stream ends or the client fails. Events that are already waiting
// share one write.
func (c *call) relay(stream progress, encoder api.Encoder, out *api.EventWriter) error {
	silence := time.NewTimer(c.timeouts.keepAlive)
	defer silence.Stop()
	for events := stream.Events(); ; {
		if out.Pending() {
			if err := out.Flush(); err != nil {
				return err
			}
			silence.Reset(c.timeouts.keepAlive)
		}
		select {
		case <-silence.C:
			encoder.KeepAlive(out)
		case event, open := <-events:
			if !open {
				return nil
			}
			for waiting := len(events); ; waiting-- {
				if err := c.chargeReply(event, 0); err != nil {
					return err
				}
				encoder.Event(out, event)
				if waiting == 0 {
					break
				}
				event = <-events
			}
		}
	}
}

// record adds a reply's costs to the metrics and to the request's log line.
func (c *call) record(reply *idem.Reply, seed int64) {
	u := reply.Usage
	c.metrics.observe(c.model, u)
	c.logged = append(c.logged,
		"prompt", u.PromptTokens, "cached", u.CachedTokens, "computed", u.ComputedTokens, "miss", u.CacheMiss,
		"generated", u.GeneratedTokens, "drafted", u.DraftedTokens, "accepted", u.AcceptedTokens,
		"first_token", (u.QueueTime + u.PromptTime).Round(time.Millisecond), "seed", seed)
	if finish := reply.Choices[0].Finish; finish != "" {
		c.logged = append(c.logged, "finish", finish)
	}
}
