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

const maxRedirects = 10

var (
	errOffline  = errors.New("this needs the hub, but HF_HUB_OFFLINE is set")
	errNotFound = errors.New("not found on the hub")
	errNotAHub  = errors.New("the answer is not that of a model hub; check HF_ENDPOINT and any proxy")
	errBadToken = errors.New("the hub refused the token")
	errStalled  = errors.New("the server stopped sending")
)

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

// get asks the endpoint for an address, or a range of it. The response has status 200 or 206, and reading
// its body fails when the server goes silent.
func (s *session) get(ctx context.Context, address, byteRange string) (*http.Response, error) {
	if s.offline {
		return nil, errOffline
	}
	if s.token == "" || s.tokenRefused {
		return s.send(ctx, address, byteRange, "")
	}
	response, refused := s.send(ctx, address, byteRange, s.token)
	if !errors.Is(refused, errBadToken) {
		return response, refused
	}
	// The hub refuses an expired token even for a public repository.
	response, err := s.send(ctx, address, byteRange, "")
	if _, again := errors.AsType[transient](err); again {
		return nil, err
	}
	if err != nil {
		return nil, refused
	}
	s.tokenRefused = true
	s.notice("%v; going on without it", errBadToken)
	return response, nil
}

func (s *session) send(ctx context.Context, address, byteRange, token string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || request.URL.Host == "" || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT is not an http or https URL")
	}
	request.Header.Set("User-Agent", "idem")
	request.Header.Set("Accept-Encoding", "identity") // offsets must count the file's own bytes
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{cancel: cancel, limit: s.stallLimit}
	body.timer = time.AfterFunc(body.limit, func() { cancel(errStalled) })
	response, err := httpClient.Do(request.WithContext(ctx))
	body.timer.Stop()
	if err != nil {
		cancel(nil)
		if cause, ok := errors.AsType[*url.Error](err); ok {
			err = cause.Err // the URL may be long and signed
		}
		return nil, transient{error: fmt.Errorf("cannot reach %s: %w", request.URL.Host, err)}
	}
	body.body, response.Body = response.Body, body
	if err := s.statusError(response, token != ""); err != nil {
		return nil, errors.Join(err, body.Close())
	}
	return response, nil
}

func (s *session) statusError(response *http.Response, withToken bool) error {
	status := response.StatusCode
	if status == http.StatusOK || status == http.StatusPartialContent {
		return nil
	}
	detail := fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))
	if message := response.Header.Get("X-Error-Message"); message != "" {
		detail += fmt.Sprintf(": %.500q", message)
	}
	switch {
	case status == http.StatusNotFound:
		return fmt.Errorf("%w (%s)", errNotFound, detail)
	case status == http.StatusUnauthorized && (withToken || s.tokenRefused):
		return fmt.Errorf("%w (%s); check the name, and HF_TOKEN or the saved token", errBadToken, detail)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		advice := "set HF_TOKEN"
		if s.anonymous {
			advice = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN"
		} else if withToken {
			advice = "ask for access"
		}
		return fmt.Errorf("access is denied (%s); check the name, or %s if the repository is private or gated", detail, advice)
	}
	err := fmt.Errorf("the hub answered %s", detail)
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return transient{err, askedWait(response)}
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
		err = transient{error: fmt.Errorf("the connection broke: %w", err)}
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
