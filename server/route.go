package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/base/quota"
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
	*Server
	w       http.ResponseWriter
	r       *http.Request
	route   string
	model   *loadedModel
	account *quota.Account // what it holds of the model's memory for requests
	release func()         // lets a catalog's model be unloaded, or is nil
	unpaid  int            // bytes of the reply
	replied bool           // the status has been sent
	logged  []any          // attributes of the request's log line
}

// handler wraps a route in what all have in common: access checks, errors, metrics and the log.
func (s *Server) handler(rt route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		c := &call{Server: s, w: w, r: r, route: rt.path, model: s.loaded.Load()}
		if c.model != nil {
			c.account = c.model.requests.Open()
			defer c.account.Close()
			c.r = r.WithContext(quota.With(r.Context(), c.account))
		}
		status, level := http.StatusOK, slog.LevelInfo
		if err := s.run(rt, c); err != nil {
			failure := api.AsError(err)
			if errors.Is(err, context.Canceled) || errors.Is(err, errUnread) {
				failure = &api.Error{Status: statusClientClosed, Message: "the client closed its side of the connection"}
			}
			status = failure.Status
			if !c.replied {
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
		if c.release != nil {
			c.release()
		}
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
