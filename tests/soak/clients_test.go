//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

type object = map[string]any

// question is a request, and the digests that it got alone from a cold server.
type question struct {
	path    string
	fields  object
	digests []string
}

// questions returns the turns of agents that share a system prompt, in every dialect.
func questions() []*question {
	const agents, turns = 16, 5
	random := rand.New(rand.NewPCG(1, 0))
	text := func(words int) string {
		var s strings.Builder
		for range words {
			fmt.Fprint(&s, random.IntN(30), " ") // few words, so that the n-gram drafter finds repeats
		}
		return s.String()
	}
	var all []*question
	system := text(30)
	for agent := range agents {
		messages, transcript := []object{{"role": "system", "content": system}}, system
		for turn := range turns {
			said, limit := text(5+random.IntN(25)), 4+random.IntN(70)
			if turn == 0 {
				limit = 500 // outgrows the memory that it was admitted with
			}
			messages, transcript = append(messages, object{"role": "user", "content": said}), transcript+said
			q := []*question{
				{path: "/v1/chat/completions", fields: object{"messages": messages, "max_tokens": limit, "n": 1 + turn%2}},
				{path: "/v1/chat/completions", fields: object{"messages": messages, "max_tokens": limit, "response_format": object{"type": "json_object"}}},
				{path: "/v1/messages", fields: object{"messages": messages, "max_tokens": limit}},
				{path: "/v1/responses", fields: object{"input": messages, "max_output_tokens": limit}},
				{path: "/v1/completions", fields: object{"prompt": []string{transcript, said}, "max_tokens": limit}},
				{path: "/v1/chat/completions", fields: object{"messages": messages, "max_tokens": limit, "n": 2, "top_logprobs": 20}},
				{path: "/v1/completions", fields: object{"prompt": transcript, "max_tokens": limit, "logprobs": 20}},
				{path: "/v1/chat/completions", fields: object{"messages": messages, "max_tokens": min(limit, 70), "response_format": costlyFormat(1000)}},
			}[agent%8]
			maps.Copy(q.fields, object{"seed": len(all), "temperature": turn % 2, "logits_digest": true, "ignore_eos": turn == 0})
			all, messages = append(all, q), append(messages, object{"role": "assistant", "content": text(4)})
		}
	}
	return all
}

func (q *question) body(further object) string {
	maps.Copy(further, q.fields)
	encoded, _ := json.Marshal(further) // strings and numbers always can be
	return string(encoded)
}

var digestPattern = regexp.MustCompile(`"logits_digest":"[0-9a-f]{64}"`)

// badBodies are refused on every route.
var badBodies = []string{
	`{"messages": [`, `[]`, `{"temperature": "hot"}`, "\xff\x00\x01",
	`{"prompt": ` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}",
	fmt.Sprintf(`{"prompt": %[1]q, "input": %[1]q, "messages": [{"role": "user", "content": %[1]q}]}`, strings.Repeat("1 ", 5000)),
}

// ballast makes a body large without changing its answer. hugeBody is far past the context, on every route.
var (
	ballast  = strings.Repeat("A line of a large file.\n", 100_000)
	hugeBody = fmt.Sprintf(`{"prompt": %[1]q, "input": %[1]q, "messages": [{"role": "user", "content": %[1]q}]}`, ballast)
)

// outcome is how one request of a client ended.
type outcome string

const (
	matched   outcome = "matched"
	cancelled outcome = "cancelled"
	stalled   outcome = "left unread"
	refused   outcome = "refused as bad"
	tooLarge  outcome = "refused as too large"
	busy      outcome = "refused as busy"
	cutOff    outcome = "cut off by a stop"
)

// client makes one random request in each round.
type client struct {
	http      *http.Client
	random    *rand.Rand
	questions []*question
}

func post(ctx context.Context, c *http.Client, url, body string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return c.Do(request)
}

func exchange(ctx context.Context, c *http.Client, url, body string) (status int, reply string, err error) {
	response, err := post(ctx, c, url, body)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// act makes a request. One that is left unread stays open until ctx ends. A new salt now and then gives
// the cache entries that it has never seen.
func (c *client) act(ctx context.Context, url string, round int) (outcome, error) {
	q := c.questions[c.random.IntN(len(c.questions))]
	further := object{"stream": c.random.IntN(2) == 0, "cache_salt": fmt.Sprint(round / 8), "cache_prompt": c.random.IntN(20) > 0}
	url += q.path
	hungUp := false
	switch roll := c.random.IntN(100); {
	case roll < 10:
		status, reply, err := exchange(ctx, c.http, url, badBodies[c.random.IntN(len(badBodies))])
		return judge(refused, status == http.StatusBadRequest && strings.Contains(reply, `"error"`), status, reply, err)
	case roll < 15:
		further["stream"] = true
		if _, err := post(ctx, c.http, url, q.body(further)); err != nil { //nolint:bodyclose // the end of ctx closes it
			return cutOff, err
		}
		return stalled, nil
	case roll < 18:
		status, reply, err := exchange(ctx, c.http, url, hugeBody)
		return judge(tooLarge, status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge, status, reply, err)
	case roll < 23:
		further["user"] = ballast
	case roll < 40:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(c.random.Int64N(int64(200*time.Millisecond))))
		defer cancel()
		hungUp = true
	}
	status, reply, err := exchange(ctx, c.http, url, q.body(further))
	if hungUp && ctx.Err() != nil {
		return cancelled, nil
	}
	return judge(matched, status == http.StatusOK && slices.Equal(digestPattern.FindAllString(reply, -1), q.digests), status, reply, err)
}

// judge returns the wanted outcome if the reply is right. Its error with cutOff is one only if nobody stopped the server.
func judge(wanted outcome, right bool, status int, reply string, err error) (outcome, error) {
	switch {
	case err != nil:
		return cutOff, err
	case right:
		return wanted, nil
	case status == http.StatusTooManyRequests, strings.Contains(reply, `"rate_limit_e`): // the second has broken off a stream
		return busy, nil
	case strings.Contains(reply, "shutting_down"), strings.Contains(reply, "overloaded_error"):
		return cutOff, fmt.Errorf("status %d with %s", status, reply)
	default:
		return wanted, fmt.Errorf("a wrong reply, of status %d: %s", status, reply[max(len(reply)-1000, 0):])
	}
}
