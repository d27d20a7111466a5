package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

const (
	maxAttempts  = 4 // in a row without progress
	maxRedirects = 10
)

var (
	errOffline  = errors.New("this needs the hub, but HF_HUB_OFFLINE is set")
	errNotFound = errors.New("not found on the hub")
	errNotAHub  = errors.New("the answer is not that of a model hub; check HF_ENDPOINT and any proxy")
	errStalled  = errors.New("the server stopped sending")
)

// transient marks a failure that another attempt may not meet.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

var httpClient = &http.Client{CheckRedirect: checkRedirect}

// checkRedirect is stricter than net/http, which would send the token to a subdomain or another port.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	if first := via[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		next.Header.Del("Authorization")
	}
	return nil
}

// get asks the endpoint for the bytes from offset on. The response has status 200 or 206, and reading
// its body fails when the server goes silent.
func (c *Client) get(ctx context.Context, address string, offset int64) (*http.Response, error) {
	if c.offline {
		return nil, errOffline
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || request.URL.Host == "" || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT is not an http or https URL")
	}
	request.Header.Set("User-Agent", "idem")
	request.Header.Set("Accept-Encoding", "identity") // offsets must count the file's own bytes
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{cancel: cancel, limit: c.stallLimit}
	body.timer = time.AfterFunc(body.limit, func() { cancel(errStalled) })
	response, err := httpClient.Do(request.WithContext(ctx))
	body.timer.Stop()
	if err != nil {
		cancel(nil)
		if cause, ok := errors.AsType[*url.Error](err); ok {
			err = cause.Err // the URL may be long and signed
		}
		return nil, transient{fmt.Errorf("cannot reach %s: %w", request.URL.Host, err)}
	}
	body.body, response.Body = response.Body, body
	if err := statusError(response.StatusCode); err != nil {
		return nil, errors.Join(err, body.Close())
	}
	return response, nil
}

func statusError(status int) error {
	switch status {
	case http.StatusOK, http.StatusPartialContent:
		return nil
	case http.StatusNotFound:
		return errNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("access is denied (HTTP %d); check the name, or set HF_TOKEN if the repository is private or gated", status)
	}
	err := fmt.Errorf("the hub answered HTTP %d %s", status, http.StatusText(status))
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
		return transient{err}
	}
	return err
}

// watchedBody cancels its request when one read takes longer than limit.
type watchedBody struct {
	body   io.ReadCloser
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	n, err := b.body.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = transient{fmt.Errorf("the connection broke: %w", err)}
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}

// retry repeats an attempt while its failures are transient. One that got further than any before
// starts the count again.
func (c *Client) retry(ctx context.Context, attempt func() (progressed bool, err error)) error {
	for failures := 1; ; failures++ {
		progressed, err := attempt()
		if progressed {
			failures = 1
		}
		if _, ok := errors.AsType[transient](err); !ok || failures == maxAttempts {
			return err
		}
		if err := sleep(ctx, c.retryDelay<<(failures-1)); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
