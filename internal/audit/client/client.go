// Package client talks to any OpenAI-compatible server, for the commands that test and measure one.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	maxReplyBytes   = 64 << 20
	maxMessageRunes = 300
	// A server that is busy gets maxTries tries, at most maxWait apart.
	maxTries = 30
	maxWait  = 10 * time.Second
)

// Client is safe for concurrent use.
type Client struct {
	base, key, model string
	http             *http.Client
}

// Connect checks that a server answers at an address, which may end in /v1. Without a model's name it
// takes the first that the server lists.
func Connect(ctx context.Context, address, key, model string) (*Client, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" || u.Fragment != "" {
		return nil, fmt.Errorf("%q is not a server's URL; write one such as http://127.0.0.1:8080", address)
	}
	c := &Client{
		base: strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/v1") + "/v1", key: key, model: model,
		// Some servers drop a connection after a stream without saying so, which would fail the next request.
		http: &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}},
	}
	response, err := c.send(ctx, http.MethodGet, "/models", nil)
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Status == http.StatusNotFound {
		return c, nil // the list is optional
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var list struct{ Data []struct{ ID string } }
	if json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&list) == nil && len(list.Data) > 0 {
		c.model = cmp.Or(c.model, list.Data[0].ID)
	}
	return c, nil
}

// Model is the name that requests carry. It may be empty.
func (c *Client) Model() string { return c.model }

// Complete sends a request and waits for all of its answer. A server's error status is a *Refusal.
func (c *Client) Complete(ctx context.Context, r Request) (*Answer, error) {
	route, wire := r.wire(c.model)
	body, err := json.Marshal(wire)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	response, err := c.send(ctx, http.MethodPost, route, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readAnswer(response.Body, strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"), began)
}

// send tries again while the server is busy.
func (c *Client) send(ctx context.Context, method, route string, body []byte) (*http.Response, error) {
	var refusal *Refusal
	response, err := backoff.Retry(ctx, func() (*http.Response, error) {
		request, err := http.NewRequestWithContext(ctx, method, c.base+route, bytes.NewReader(body))
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		request.Header.Set("Content-Type", "application/json")
		if c.key != "" {
			request.Header.Set("Authorization", "Bearer "+c.key)
		}
		response, err := c.http.Do(request)
		if err != nil {
			return nil, backoff.Permanent(fmt.Errorf("no answer from the server: %w", err))
		}
		if response.StatusCode == http.StatusOK {
			return response, nil
		}
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)) // the status alone will do
		response.Body.Close()
		refusal = &Refusal{Status: response.StatusCode, Message: errorMessage(text)}
		if response.StatusCode != http.StatusTooManyRequests {
			return nil, backoff.Permanent(refusal)
		}
		return nil, &backoff.RetryAfterError{Duration: retryAfter(response.Header)}
	}, backoff.WithMaxTries(maxTries))
	if errors.As(err, new(*backoff.RetryAfterError)) {
		return nil, refusal
	}
	return response, err
}

func retryAfter(header http.Header) time.Duration {
	seconds, err := strconv.ParseUint(header.Get("Retry-After"), 10, 16)
	if err != nil {
		return time.Second
	}
	return min(time.Duration(seconds)*time.Second, maxWait)
}

// Refusal is a reply with an error status.
type Refusal struct {
	Status  int
	Message string
}

func (r *Refusal) Error() string {
	text := fmt.Sprintf("the server answered %d: %s", r.Status, r.Message)
	if r.Status == http.StatusUnauthorized {
		text += "; give its key with --api-key"
	}
	return text
}

// Overflows reports whether an error says that a prompt does not fit the context. Servers agree on no
// code for that, but all use the word.
func Overflows(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && strings.Contains(strings.ToLower(refusal.Message), "context")
}

// errorMessage returns an error body's message, short and safe to print on a terminal.
func errorMessage(body []byte) string {
	var shaped struct {
		Message string
		Error   struct{ Message string }
	}
	_ = json.Unmarshal(body, &shaped) // any other shape is shown as it is
	words := strings.FieldsFunc(cmp.Or(shaped.Error.Message, shaped.Message, string(body)), func(r rune) bool {
		return r == ' ' || !strconv.IsPrint(r)
	})
	return fmt.Sprintf("%.*s", maxMessageRunes, strings.Join(words, " "))
}
