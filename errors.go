package idem

import (
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
)

var (
	// ErrBusy means that the queue is full. The same request may succeed later.
	ErrBusy = errors.New("too many requests are waiting; retry shortly")
	// ErrClosed means that the model was closed before or during a request.
	ErrClosed = errors.New("the engine has stopped")
)

// ContextError reports a prompt that leaves no room for an answer. A prompt is never cut to fit.
type ContextError struct {
	Prompt  int // its tokens
	Context int // most tokens in a prompt and its answer together
	// Estimated says that the prompt is so far past the context that only its start was tokenised.
	Estimated bool
}

// Error gives both numbers and the remedy.
func (e *ContextError) Error() string {
	about := ""
	if e.Estimated {
		about = "about "
	}
	return fmt.Sprintf("the prompt has %s%d tokens, but the context holds %d including the answer; shorten it or raise --context",
		about, e.Prompt, e.Context)
}

// RequestError reports a request that cannot be answered as it stands.
type RequestError struct {
	Param   string // the field at fault, if known, as Chat Completions spells it
	Message string
}

// Error returns the message.
func (e *RequestError) Error() string { return e.Message }

func refuse(param, format string, args ...any) error {
	return &RequestError{Param: param, Message: fmt.Sprintf(format, args...)}
}

// publicError gives the errors of the packages below this one their public types.
func publicError(err error) error {
	if e, ok := errors.AsType[*chat.RequestError](err); ok {
		return &RequestError{Param: e.Param, Message: err.Error()}
	}
	if e, ok := errors.AsType[*engine.ContextError](err); ok {
		return &ContextError{Prompt: e.Prompt, Context: e.Context}
	}
	switch {
	case errors.Is(err, engine.ErrInvalid):
		return &RequestError{Message: err.Error()}
	case errors.Is(err, engine.ErrBusy):
		return ErrBusy
	case errors.Is(err, engine.ErrClosed):
		return ErrClosed
	}
	return err
}
