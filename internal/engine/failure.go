package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/idem-llm/idem/internal/backend"
)

// Failed ends, with the cause, once the backend is lost or Options.Check has failed. Every request then fails
// with that cause, and nothing more is cached or saved. The engine must still be closed.
func (e *Engine) Failed() context.Context { return e.failed }

// failure is the cause of Failed, or nil.
func (e *Engine) failure() error { return context.Cause(e.failed) }

// abort fails the engine. Any goroutine may call it, and the first cause stands.
func (e *Engine) abort(cause error) {
	e.setFailed(cause)
	e.post(func() {})
}

// watch aborts if err says that the backend is lost.
func (e *Engine) watch(err error) {
	if errors.Is(err, backend.ErrLost) {
		e.abort(err)
	}
}

// sound reports whether the results of the pass that has just run may be used.
func (e *Engine) sound() bool {
	if e.opts.Check != nil {
		if err := e.opts.Check(); err != nil {
			e.abort(err)
		}
	}
	return e.failure() == nil
}

// contain, when deferred, turns a panic into an error.
func (e *Engine) contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("internal error: %v", cause)
		e.opts.Log.Debug("recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
	}
}

// isolate handles a failed pass, which leaves every member's state in doubt. Each goes back to
// what it has published and repeats its rows alone and without drafts, so that only the one at fault fails.
func (e *Engine) isolate(err error) {
	members := e.pass.members
	if len(members) == 1 && e.pass.batch.Runs[0].Drafts == 0 {
		e.fail(members[0], err)
		return
	}
	e.opts.Log.Warn("a pass failed; its requests are retried one at a time", "cause", err)
	for i, s := range members {
		s.aloneUntil = s.pos + len(e.pass.batch.Runs[i].Tokens)
		s.guess.forget()
		e.requeue(s)
	}
}
