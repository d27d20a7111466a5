// Package openai speaks OpenAI's Completions and Chat Completions, with the additions of vLLM and llama.cpp.
package openai

import (
	"fmt"
	"net/http"

	"github.com/idem-llm/idem/internal/api"
)

// Errors gives errors OpenAI's shape.
type Errors struct{}

// ErrorBody implements api.Dialect.
func (Errors) ErrorBody(e *api.Error) any {
	return map[string]any{"error": map[string]any{
		"message": ErrorMessage(e), "type": errorType(e.Status), "param": nullable(e.Param), "code": nullable(e.Code),
	}}
}

// ErrorMessage words an error. For a prompt that is too long, it has the phrase that agents look for.
func ErrorMessage(e *api.Error) string {
	if o := e.Overflow; o != nil {
		about := ""
		if o.Estimated {
			about = "about "
		}
		return fmt.Sprintf("This model's maximum context length is %d tokens, including the answer, but the prompt has %s%d. "+
			"Shorten it, or raise the server's --context.", o.Context, about, o.Prompt)
	}
	return e.Message
}

func errorType(status int) string {
	switch {
	case status == http.StatusUnauthorized:
		return "authentication_error"
	case status == http.StatusForbidden:
		return "permission_error"
	case status == http.StatusTooManyRequests:
		return "rate_limit_error"
	case status >= http.StatusInternalServerError:
		return "server_error"
	default:
		return "invalid_request_error"
	}
}

func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
