package server

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/idem-llm/idem/internal/api"
	"github.com/idem-llm/idem/internal/api/openai"
)

func health(c *call) error { return c.reply(map[string]string{"status": "ok"}) }

func notFound(c *call) error {
	message := fmt.Sprintf("there is no route %s %.80q", c.r.Method, c.r.URL.Path)
	if path := c.r.URL.Path; !strings.HasPrefix(path, "/v1/") || strings.HasPrefix(path, "/v1/v1/") {
		message += "; the base URL of an OpenAI client ends in /v1, and that of an Anthropic client does not"
	}
	return &api.Error{Status: http.StatusNotFound, Message: message}
}

func listModels(c *call) error {
	return c.reply(map[string]any{"object": "list", "data": []any{openai.Model(c.model.Info(), c.model.since)}})
}

// showModel answers to any name, as the other routes do.
func showModel(c *call) error { return c.reply(openai.Model(c.model.Info(), c.model.since)) }

func tokenize(c *call) error {
	var request struct {
		Content    *string `json:"content"`
		AddSpecial bool    `json:"add_special"`
	}
	if err := c.unmarshal(&request); err != nil {
		return err
	}
	if request.Content == nil {
		return api.Invalid("content", "content is missing")
	}
	tokens := c.model.Tokenize(*request.Content, request.AddSpecial)
	return c.reply(map[string][]int32{"tokens": append([]int32{}, tokens...)}) // never null
}

func detokenize(c *call) error {
	var request struct {
		Tokens []int32 `json:"tokens"`
	}
	if err := c.unmarshal(&request); err != nil {
		return err
	}
	if request.Tokens == nil {
		return api.Invalid("tokens", "tokens is missing")
	}
	vocabulary := c.model.Info().Vocabulary
	for i, token := range request.Tokens {
		if token < 0 || int(token) >= vocabulary {
			return api.Invalid("tokens", "tokens[%d] is %d, but the vocabulary has %d", i, token, vocabulary)
		}
	}
	return c.reply(map[string]string{"content": c.model.Detokenize(request.Tokens)})
}

func (c *call) unmarshal(into any) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	return api.Unmarshal(body, into)
}
