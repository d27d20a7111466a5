package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	maxAttempts = 4 // in a row without progress
	// maxWait is the longest that a server may ask for. The hub counts requests in windows of five minutes.
	maxWait = time.Hour
)

// transient marks a failure that another attempt may not meet.
type transient struct {
	error
	wait time.Duration // as the server asked, or 0
}

func (t transient) Unwrap() error { return t.error }

// retry repeats an attempt while its failures are transient. One that got further than any before
// starts the count again.
func (s *session) retry(ctx context.Context, attempt func() (progressed bool, err error)) error {
	delays := &backoff.ExponentialBackOff{InitialInterval: s.retryDelay, Multiplier: 2, MaxInterval: time.Minute}
	failures := 0
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		progressed, err := attempt()
		if progressed {
			failures = 0
			delays.Reset()
		}
		failures++
		failure, ok := errors.AsType[transient](err)
		switch {
		case !ok || failures == maxAttempts || s.impatient:
			return none, backoff.Permanent(err)
		case failure.wait > maxWait:
			return none, backoff.Permanent(fmt.Errorf("%w; try again in %v", err, failure.wait))
		case failure.wait > 0:
			s.notice("%v; waiting %v, as it asks", err, failure.wait)
			return none, &backoff.RetryAfterError{Duration: failure.wait}
		}
		return none, err
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
	return err
}

// spentQuotaPattern matches a quota with nothing left in a RateLimit header, such as "api";r=0;t=55.
var spentQuotaPattern = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})`)

// anyQuotaPattern matches the seconds until any quota is renewed.
var anyQuotaPattern = regexp.MustCompile(`(?:^|;)\s*t\s*=\s*(\d{1,9})`)

// askedWait returns how long a response asks its client to wait, or 0.
func askedWait(response *http.Response) time.Duration {
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(after); err == nil {
		return max(time.Until(date).Truncate(time.Second)+time.Second, 0)
	}
	if response.StatusCode != http.StatusTooManyRequests { // every answer tells the quota
		return 0
	}
	for _, pattern := range []*regexp.Regexp{spentQuotaPattern, anyQuotaPattern} {
		if match := pattern.FindStringSubmatch(response.Header.Get("RateLimit")); match != nil {
			seconds, _ := strconv.Atoi(match[1])
			return time.Duration(seconds+1) * time.Second // the hub rounds down
		}
	}
	return 0
}
