package api

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/quota"
)

// Error is a failure as a client is told of it. Each dialect gives it its own shape.
type Error struct {
	Status  int
	Code    string // by OpenAI's names where it has one; may be empty
	Param   string // the field at fault; may be empty
	Message string
	// Overflow is set for a prompt that is too long. Agents compact their history only when a dialect
	// reports that in the words that they know.
	Overflow *idem.ContextError
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// Invalid refuses a request because of one field.
func Invalid(param, format string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Param: param, Message: fmt.Sprintf(format, args...)}
}

// AsError classifies any error.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := &Error{Status: http.StatusInternalServerError, Message: err.Error()}
	if refusal, ok := errors.AsType[*idem.RequestError](err); ok {
		e.Status, e.Param = http.StatusBadRequest, refusal.Param
	} else if overflow, ok := errors.AsType[*idem.ContextError](err); ok {
		e.Status, e.Code, e.Overflow = http.StatusBadRequest, "context_length_exceeded", overflow
	} else if errors.As(err, new(*idem.LengthError)) {
		e.Status, e.Code = http.StatusBadRequest, "context_length_exceeded"
	} else if errors.As(err, new(*quota.TooLargeError)) {
		e.Status, e.Code = http.StatusRequestEntityTooLarge, "request_too_large"
	} else if errors.Is(err, idem.ErrBusy) || errors.Is(err, quota.ErrBusy) {
		e.Status, e.Code = http.StatusTooManyRequests, "rate_limit_exceeded"
	} else if errors.Is(err, idem.ErrClosed) {
		e.Status, e.Code = http.StatusServiceUnavailable, "shutting_down"
	}
	return e
}
