package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/idem-llm/idem/internal/api"
)

// statusClientClosed is what the log shows, after nginx, for a request whose client went away.
const statusClientClosed = 499

var (
	errUnread = errors.New("the client stopped reading")
	errFault  = errors.New("internal fault")
)

// route is one path. Its handler returns an error for the client, in the shape that errors gives it.
type route struct {
	method string // empty takes any
	path   string
	public bool // needs no API key
	errors interface{ ErrorBody(*api.Error) any }
	handle func(*call) error
}

// call is one request on its way through a route.
type call struct {
	w        http.ResponseWriter
	r        *http.Request
	model    *loadedModel
	timeouts timeouts
	held     heldBody
	replied  bool  // the status has been sent
	logged   []any // attributes of the request's log line
}

// handler wraps a route in what all have in common: access checks, errors, metrics and the log.
func (s *Server) handler(rt route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		c := &call{w: w, r: r, model: s.loaded.Load(), timeouts: s.timeouts, held: heldBody{ReadCloser: r.Body, total: &s.held}}
		defer c.held.release()
		status, level := http.StatusOK, slog.LevelInfo
		if err := s.run(rt, c); err != nil {
			failure := api.AsError(err)
			if errors.Is(err, context.Canceled) || errors.Is(err, errUnread) {
				failure = &api.Error{Status: statusClientClosed, Message: "the client closed its side of the connection"}
			}
			if status = failure.Status; !c.replied {
				c.refuse(failure, rt.errors.ErrorBody(failure))
			} else if errors.Is(err, errFault) {
				defer panic(http.ErrAbortHandler) // breaks the connection, so that half a stream is not taken for whole
			}
			// A refusal's message may quote the request, so only its kind is logged.
			if status == http.StatusInternalServerError {
				level, c.logged = slog.LevelError, append(c.logged, "error", err)
			} else if kind := cmp.Or(failure.Code, failure.Param); kind != "" {
				c.logged = append(c.logged, "refused", kind)
			}
		}
		s.metrics.countRequest(rt.path, status)
		if rt.method == http.MethodGet && (status == http.StatusOK || status == http.StatusServiceUnavailable) {
			level = slog.LevelDebug // polling would drown the log
		}
		line := []any{"route", rt.path, "status", status, "took", time.Since(began).Round(time.Millisecond)}
		s.opts.Logger.Log(r.Context(), level, "request", append(line, c.logged...)...)
	})
}

func (s *Server) run(rt route, c *call) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errFault, cause)
			c.logged = append(c.logged, "stack", string(debug.Stack()))
		}
	}()
	if err := s.checkSource(c); err != nil {
		return err
	}
	method := c.r.Method
	switch {
	case method == http.MethodOptions:
		answerPreflight(c)
		return nil
	case !rt.public && !s.hasKey(c.r):
		c.w.Header().Set("WWW-Authenticate", "Bearer")
		return &api.Error{
			Status: http.StatusUnauthorized, Code: "invalid_api_key",
			Message: "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
		}
	case rt.method != "" && method != rt.method && (method != http.MethodHead || rt.method != http.MethodGet):
		c.w.Header().Set("Allow", rt.method)
		return &api.Error{Status: http.StatusMethodNotAllowed, Message: rt.path + " takes " + rt.method}
	case c.model == nil:
		return &api.Error{Status: http.StatusServiceUnavailable, Code: "model_loading", Message: "the model is still loading"}
	}
	return rt.handle(c)
}

func (c *call) refuse(failure *api.Error, body any) {
	if failure.Status == http.StatusTooManyRequests || failure.Status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	_ = c.replyWith(failure.Status, body) // nobody is left to tell
}

// reply sends a JSON body.
func (c *call) reply(body any) error { return c.replyWith(http.StatusOK, body) }

func (c *call) replyWith(status int, body any) error {
	var encoded bytes.Buffer
	if err := api.WriteJSON(&encoded, body); err != nil {
		return err
	}
	c.w.Header().Set("Content-Length", strconv.Itoa(encoded.Len()))
	c.begin(status, "application/json")
	_, err := c.Write(encoded.Bytes())
	return err
}

func (c *call) begin(status int, contentType string) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.WriteHeader(status)
	c.replied = true
}

// limitWrite bounds the time that the client has to take what is written next. Deadlines are advice: a
// writer that has none, such as a recorder, works without them.
func (c *call) limitWrite() {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.timeouts.write))
}

// Write sends bytes at once, and gives up on a client that does not take them.
func (c *call) Write(data []byte) (int, error) {
	c.limitWrite()
	n, err := c.w.Write(data)
	if err == nil {
		err = http.NewResponseController(c.w).Flush()
	}
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		return n, errUnread
	}
	return n, nil
}
