// Package apitest decodes bodies for the tests of dialects.
package apitest

import (
	"context"

	"github.com/idem-llm/idem/internal/api"
)

// Decode reads a body as the server does.
func Decode(dialect api.Dialect, body string) (*api.Request, error) {
	f, err := api.Parse(context.Background(), []byte(body))
	if err != nil {
		return nil, err
	}
	request := dialect.Decode(f)
	return request, f.Err()
}
