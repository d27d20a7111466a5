package idem

import (
	"errors"
	"fmt"

	"github.com/idem-llm/idem/internal/engine"
	"github.com/idem-llm/idem/internal/text/chat"
)

var (
	// ErrBusy means that the queue is full. The same request may succeed later.
	ErrBusy = engine.ErrBusy
	// ErrClosed means that the model was closed before or during a request.
	ErrClosed = engine.ErrClosed
)

// ContextError reports a prompt of Prompt tokens that leaves no room for an answer in a context of
// Context tokens. A prompt is never cut to fit.
type ContextError = engine.ContextError

// RequestError reports a request that cannot be answered as it stands. Param names the field at fault,
// if known, as Chat Completions spells it.
type RequestError = chat.RequestError

func refuse(param, format string, args ...any) error {
	return &RequestError{Param: param, Message: fmt.Sprintf(format, args...)}
}

// publicError gives the engine's refusals the same type as all others.
func publicError(err error) error {
	if errors.Is(err, engine.ErrInvalid) {
		return &RequestError{Message: err.Error()}
	}
	return err
}
