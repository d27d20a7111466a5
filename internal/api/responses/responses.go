// Package responses speaks OpenAI's Responses API.
package responses

import (
	"cmp"

	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/openai"
)

type object = map[string]any

// Dialect is the dialect of /v1/responses. It remembers recent responses, for requests that build on them.
type Dialect struct{ store *store }

// New returns a dialect that remembers nothing yet.
func New() *Dialect { return &Dialect{newStore()} }

// params renames the fields that the library's errors name as Chat Completions does.
var params = map[string]string{"messages": "input", "thinking": "reasoning"}

// ErrorBody implements api.Dialect.
func (*Dialect) ErrorBody(e *api.Error) any {
	renamed := *e
	renamed.Param = cmp.Or(params[e.Param], e.Param)
	return openai.Errors{}.ErrorBody(&renamed)
}
