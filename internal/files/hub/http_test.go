package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestTheWaitThatAServerAsksFor(t *testing.T) {
	for _, c := range []struct {
		status        int
		header, value string
		want          time.Duration
	}{
		{429, "Retry-After", "300", 300 * time.Second},
		{503, "Retry-After", "7", 7 * time.Second},
		{429, "Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT", 0},
		{429, "Retry-After", "-1", 0},
		{429, "RateLimit", `"api";r=0;t=55`, 56 * time.Second},
		{429, "RateLimit", `"pages";r=9;t=3, "resolvers"; r=0; t=299`, 300 * time.Second},
		{429, "RateLimit", `"api";t=4`, 5 * time.Second},
		{500, "RateLimit", `"api";r=400;t=55`, 0},
	} {
		response := &http.Response{StatusCode: c.status, Header: http.Header{}}
		response.Header.Set(c.header, c.value)
		if got := askedWait(response); got != c.want {
			t.Errorf("%v gives %v", c, got)
		}
	}
}

func TestARateLimitIsShownAndWaitedOut(t *testing.T) {
	limited := func(seconds string, times int64) *fakeHub {
		h, _ := payloadHub(t)
		var requests atomic.Int64
		h.setIntercept(func(w http.ResponseWriter, _ *http.Request, _ string) bool {
			if requests.Add(1) > times {
				return false
			}
			w.Header().Set("Retry-After", seconds)
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		})
		return h
	}
	began := time.Now()
	wantContent(t, must(limited("1", 1).client().Resolve(t.Context(), repo)), payload)
	if time.Since(began) < time.Second {
		t.Error("it did not wait")
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c, shown := limited("300", 1).client(), ""
	c.Notice = func(message string) {
		shown = message
		cancel()
	}
	if _, err := c.Resolve(ctx, repo); !errors.Is(err, context.Canceled) || !strings.Contains(shown, "429") || !strings.Contains(shown, "5m0s") {
		t.Errorf("got %v, after %q", err, shown)
	}

	_, err := limited("86400", 1).client().Resolve(t.Context(), repo)
	wantError(t, err, "429", "try again in 24h")
}

func TestTheFirstRequestNamesARange(t *testing.T) {
	h, _ := payloadHub(t)
	h.setIntercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		if r.Header.Get("Range") == "bytes=0-" {
			return false
		}
		w.WriteHeader(http.StatusBadRequest)
		return true
	})
	wantContent(t, must(h.client().Resolve(t.Context(), repo)), payload)
}

func TestAPageInPlaceOfTheFileCostsNothing(t *testing.T) {
	for _, part := range []int{0, 5, 9000} {
		for _, page := range []string{"<html>Sign in</html>", "<!DOCTYPE html>" + payload, `{"error": "busy"}`} {
			for _, chunked := range []bool{false, true} {
				h, cache := payloadHub(t)
				check(t, writeFile(cache.partial(payloadFile), []byte(payload[:part])))
				h.setIntercept(func(w http.ResponseWriter, _ *http.Request, _ string) bool {
					if chunked {
						_ = http.NewResponseController(w).Flush()
					}
					fmt.Fprint(w, page)
					return true
				})
				_, err := h.client().Resolve(t.Context(), repo)
				wantError(t, err, "not the file")
				wantContent(t, cache.partial(payloadFile), payload[:part])
			}
		}
	}
}

func TestARefusedTokenIsLeftOut(t *testing.T) {
	for _, public := range []bool{true, false} {
		h := newFakeHub(t, shardedFiles)
		var refusals atomic.Int64
		h.setIntercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
			if r.Header.Get("Authorization") != "" {
				refusals.Add(1)
				w.Header().Set("X-Error-Message", "User Access Token is expired")
			} else if public {
				return false
			}
			w.WriteHeader(http.StatusUnauthorized)
			return true
		})
		c, notices := noticing(h.client())
		c.token = "stale"
		_, err := c.Resolve(t.Context(), repo)
		if !public {
			wantError(t, err, "refused the token", "401", "User Access Token is expired")
		} else if err != nil || refusals.Load() != 1 || strings.Count(notices.String(), "refused the token") != 1 {
			t.Errorf("got %v and %q, after %d refusals", err, notices, refusals.Load())
		}
	}
}
