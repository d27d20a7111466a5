// Package anthropic speaks Anthropic's Messages API.
package anthropic

import (
	"fmt"
	"net/http"

	"github.com/idem-llm/idem/internal/api"
)

type object = map[string]any

// Messages is the dialect of /v1/messages and /v1/messages/count_tokens.
type Messages struct{}

// TokenCount is the reply of count_tokens.
func TokenCount(_ string, tokens []int32) any { return object{"input_tokens": len(tokens)} }

// ErrorBody implements api.Dialect.
func (Messages) ErrorBody(e *api.Error) any {
	message := e.Message
	if o := e.Overflow; o != nil {
		// Agents match these words and read the numbers. One token of the context is the answer's.
		message = fmt.Sprintf("prompt is too long: %d tokens > %d maximum", o.Prompt, o.Context-1)
	}
	return object{"type": "error", "error": object{"type": errorType(e.Status), "message": message}}
}

func errorType(status int) string {
	switch status {
	case http.StatusUnauthorized:
		return "authentication_error"
	case http.StatusForbidden:
		return "permission_error"
	case http.StatusNotFound:
		return "not_found_error"
	case http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case http.StatusTooManyRequests:
		return "rate_limit_error"
	case http.StatusServiceUnavailable:
		return "overloaded_error"
	case http.StatusInternalServerError:
		return "api_error"
	default:
		return "invalid_request_error"
	}
}
