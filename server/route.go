package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/idem-llm/idem/internal/api"
)

// statusClientClosed is what the log shows, after nginx, for a request whose client went away.
const statusClientClosed = 499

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
	w       http.ResponseWriter
	r       *http.Request
	model   *loadedModel
	replied bool  // the status has been sent
	logged  []any // attributes of the request's log line
}

// handler wraps a route in what all have in common: access checks, errors, metrics and the log.
func (s *Server) handler(rt route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		c := &call{w: w, r: r, model: s.loaded.Load()}
		status, level := http.StatusOK, slog.LevelInfo
		if err := s.run(rt, c); err != nil {
			failure := api.AsError(err)
			status = failure.Status
			switch {
			case r.Context().Err() != nil || errors.Is(err, errUnread):
				status = statusClientClosed
			case !c.replied:
				c.refuse(failure, rt.errors.ErrorBody(failure))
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
			err = fmt.Errorf("internal fault: %v", cause)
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

var errUnread = errors.New("the client stopped reading")

// Write sends bytes at once, and gives up on a client that does not take them.
func (c *call) Write(data []byte) (int, error) {
	// Deadlines are advice: a writer that has none, such as a recorder, works without them.
	control := http.NewResponseController(c.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := c.w.Write(data)
	if err == nil {
		err = control.Flush()
	}
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		return n, errUnread
	}
	return n, nil
}

// body reads the request's body, within the limits on its size and time.
func (c *call) body() ([]byte, error) {
	tooLarge := &api.Error{
		Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
		Message: fmt.Sprintf("the body is larger than the limit of %d MiB", maxBodyBytes>>20),
	}
	if c.r.ContentLength > maxBodyBytes {
		return nil, tooLarge
	}
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBodyBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, tooLarge
	}
	if err != nil {
		return nil, api.Invalid("", "the body could not be read: %v", err)
	}
	_ = control.SetReadDeadline(time.Time{}) // left in place, it would cancel a long answer
	return body, nil
}
