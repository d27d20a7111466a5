package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/idem-llm/idem/internal/api"
)

var (
	errTooLarge = &api.Error{
		Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
		Message: fmt.Sprintf("the body is larger than the limit of %d MiB", maxBodyBytes>>20),
	}
	errCrowded = &api.Error{
		Status: http.StatusTooManyRequests, Code: "rate_limit_exceeded",
		Message: fmt.Sprintf("the bodies of all requests in progress are larger than the limit of %d MiB", maxHeldBytes>>20),
	}
)

// heldBody charges what is read of a request's body to a total, until release. Decoding and rendering
// take a multiple of a body's size, so that total bounds the memory that requests take together.
type heldBody struct {
	io.ReadCloser
	total *atomic.Int64
	bytes int64
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.bytes += int64(n); b.total.Add(int64(n)) > maxHeldBytes {
		return n, errCrowded
	}
	return n, err
}

func (b *heldBody) release() { b.total.Add(-b.bytes) }

// body reads the request's body, within the limits on its size and time.
func (c *call) body() ([]byte, error) {
	if c.r.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.w, &c.held, maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return nil, errTooLarge
	case errors.Is(err, errCrowded):
		return nil, errCrowded
	case err != nil:
		return nil, api.Invalid("", "the body could not be read: %v", err)
	}
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{}) // left in place, it would cancel a long answer
	return body, nil
}
