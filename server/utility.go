package server

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/idem-llm/idem/internal/api"
)

// health needs no key, so it leaves the cause of a failure, which may name a file, to the other routes.
func health(c *call) error {
	if c.model.catalog == nil && c.model.Failed().Err() != nil {
		return &api.Error{Status: http.StatusServiceUnavailable, Code: "model_failed", Message: "the model can answer no more; see the server's log"}
	}
	return c.reply(object{"status": "ok"})
}

func notFound(c *call) error {
	c.logged = append(c.logged, "method", fmt.Sprintf("%.20s", c.r.Method), "path", fmt.Sprintf("%.200s", c.r.URL.Path))
	message := fmt.Sprintf("there is no route %s %.80q", c.r.Method, c.r.URL.Path)
	if path := c.r.URL.Path; !strings.HasPrefix(path, "/v1/") || strings.HasPrefix(path, "/v1/v1/") {
		message += "; the base URL of an OpenAI client ends in /v1, and that of an Anthropic client does not"
	}
	return &api.Error{Status: http.StatusNotFound, Message: message}
}
