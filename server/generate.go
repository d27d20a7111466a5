package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/api"
)

// generation is a route that answers a dialect's requests.
func (s *Server) generation(path string, dialect api.Dialect) route {
	return route{method: http.MethodPost, path: path, errors: dialect, handle: func(c *call) error {
		request, err := c.decode(dialect)
		if err != nil {
			return err
		}
		return s.answer(c, request)
	}}
}

// rendering is a route that reports on the prompt of a dialect's conversations, without running it.
func rendering(path string, dialect api.Dialect, report func(text string, tokens []int32) any) route {
	return route{method: http.MethodPost, path: path, errors: dialect, handle: func(c *call) error {
		request, err := c.decode(dialect)
		if err != nil {
			return err
		}
		text, tokens, err := c.model.Render(request.Conversation)
		if err != nil {
			return err
		}
		return c.reply(report(text, tokens))
	}}
}

func (c *call) decode(dialect api.Dialect) (*api.Request, error) {
	body, err := c.body()
	if err != nil {
		return nil, err
	}
	request, err := dialect.Decode(body)
	if err != nil {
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

func (s *Server) answer(c *call, request *api.Request) error {
	ctx, cancel := context.WithCancel(c.r.Context())
	defer cancel()
	exchange := &api.Exchange{Model: c.model.Model, Created: time.Now()}
	var out api.EventWriter
	stream, err := start(ctx, exchange, request)
	if err != nil {
		if failure := api.AsError(err); failure.Overflow != nil && request.Stream && request.StreamsOverflow {
			encoder := request.NewEncoder(exchange)
			encoder.Start(&out)
			encoder.Fail(&out, failure)
			c.beginEvents()
			_ = out.Flush(c) // the overflow is the error to log
		}
		return err
	}
	encoder := request.NewEncoder(exchange)
	if request.Stream {
		c.beginEvents()
		encoder.Start(&out)
		if c.relay(stream, encoder, &out) != nil {
			cancel()
		}
	}
	reply, err := stream.Wait()
	s.record(c, reply, exchange.Seed)

	if !request.Stream {
		if err != nil {
			return err
		}
		return c.reply(encoder.Whole(reply))
	}
	if err != nil {
		encoder.Fail(&out, api.AsError(err))
	} else {
		encoder.End(&out, reply)
	}
	return cmp.Or(out.Flush(c), err)
}

func (c *call) beginEvents() {
	c.w.Header().Set("Cache-Control", "no-cache")
	c.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	c.begin(http.StatusOK, "text/event-stream")
}

// relay passes events on until the stream ends or the client fails. Events that are already waiting
// share one write.
func (c *call) relay(stream progress, encoder api.Encoder, out *api.EventWriter) error {
	silence := time.NewTimer(c.timeouts.keepAlive)
	defer silence.Stop()
	for events := stream.Events(); ; {
		if !out.Empty() {
			if err := out.Flush(c); err != nil {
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
			encoder.Event(out, event)
			for range len(events) {
				encoder.Event(out, <-events)
			}
		}
	}
}

// record adds a reply's costs to the metrics and to the request's log line.
func (s *Server) record(c *call, reply *idem.Reply, seed int64) {
	u := reply.Usage
	s.metrics.observe(c.model, u)
	c.logged = append(c.logged,
		"prompt", u.PromptTokens, "cached", u.CachedTokens, "computed", u.ComputedTokens, "miss", u.CacheMiss,
		"generated", u.GeneratedTokens, "drafted", u.DraftedTokens, "accepted", u.AcceptedTokens,
		"first_token", (u.QueueTime + u.PromptTime).Round(time.Millisecond), "seed", seed)
	if finish := reply.Choices[0].Finish; finish != "" {
		c.logged = append(c.logged, "finish", finish)
	}
}
