package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/idem-llm/idem/internal/api"
)

const (
	// requestBytes is what any request with a body holds: its goroutines, and the buffers of its reply.
	requestBytes = 48 << 10
	// A body's buffer starts at firstBodyBytes or less, and grows by bodyGrowth only when it is full. So
	// a slow sender holds little more than it has sent.
	firstBodyBytes = 32 << 10
	bodyGrowth     = 8
)

var errTooLarge = &api.Error{
	Status: http.StatusRequestEntityTooLarge, Code: "request_too_large",
	Message: fmt.Sprintf("the body is larger than the limit of %d MiB", maxBodyBytes>>20),
}

// take charges the request for memory that it is about to use.
func (c *call) take(bytes int) error { return c.account.Take(c.r.Context(), int64(bytes)) }

// fields reads the request's body, within the limits on its size, time and memory.
func (c *call) fields() (*api.Fields, error) {
	if c.r.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	if err := c.take(requestBytes); err != nil {
		return nil, err
	}
	body, err := c.readBody()
	if err != nil {
		// A client that is still sending would see a broken connection instead of the reason.
		_, _ = io.CopyN(io.Discard, c.r.Body, maxBodyBytes)
		return nil, err
	}
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{}) // left in place, it would cancel a long answer
	return api.Parse(c.r.Context(), body)
}

func (c *call) readBody() (body []byte, err error) {
	defer func() {
		if err != nil {
			c.account.Close() // the rest may take long to arrive
		}
	}()
	for len(body) <= maxBodyBytes {
		if len(body) == cap(body) {
			size := nextCapacity(len(body), int(c.r.ContentLength))
			if err := c.take(size); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, size), body...)
			c.account.Give(int64(len(body)))
		}
		n, err := c.r.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case errors.Is(err, io.EOF) && len(body) <= maxBodyBytes:
			return body, nil
		case err != nil && !errors.Is(err, io.EOF):
			return nil, api.Invalid("", "the body could not be read: %v", err)
		}
	}
	return nil, errTooLarge
}

// nextCapacity sizes a full buffer, so that the last one just holds a body of the stated length, and a byte
// with which to find its end.
func nextCapacity(full, length int) int {
	if length < full {
		return min(max(2*full, firstBodyBytes), maxBodyBytes+1)
	}
	size := length + 1
	for size > firstBodyBytes && size/bodyGrowth > full {
		size /= bodyGrowth
	}
	return size
}
