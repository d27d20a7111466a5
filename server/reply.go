package server

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/idem-llm/idem/internal/api"
)

func (c *call) refuse(failure *api.Error, body any) {
	if failure.Status == http.StatusTooManyRequests || failure.Status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	_ = c.replyWith(failure.Status, body) // nobody is left to tell
}

// reply sends a JSON body. A large one is written as it is encoded.
func (c *call) reply(body any) error { return c.replyWith(http.StatusOK, body) }

func (c *call) replyWith(status int, body any) error {
	out := bufio.NewWriterSize(jsonReply{c, status}, api.BufferBytes)
	switch err := api.WriteJSON(out, body); {
	case errors.Is(err, errUnread):
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", errFault, err)
	case !c.replied:
		c.w.Header().Set("Content-Length", strconv.Itoa(out.Buffered()))
	}
	return out.Flush()
}

// jsonReply sends the status with the first bytes. Until then an error can take its place.
type jsonReply struct {
	*call
	status int
}

func (r jsonReply) Write(data []byte) (int, error) {
	if !r.replied {
		r.begin(r.status, "application/json")
	}
	return r.call.Write(data)
}

func (c *call) beginEvents(request *api.Request) *api.EventWriter {
	c.w.Header().Set("Cache-Control", "no-cache")
	c.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	contentType := "text/event-stream"
	if request.Lines {
		contentType = "application/x-ndjson"
	}
	c.begin(http.StatusOK, contentType)
	return api.NewEventWriter(c)
}

func (c *call) begin(status int, contentType string) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.WriteHeader(status)
	c.replied = true
}

// limitWrite bounds the time that the client has to take what is written next. Deadlines are advice: a
// writer that has none, such as a recorder, works without them.
func (c *call) limitWrite() {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.timeouts.write))
}

// Write sends bytes at once, and gives up on a client that does not take them.
func (c *call) Write(data []byte) (int, error) {
	c.limitWrite()
	n, err := c.w.Write(data)
	if err == nil {
		err = http.NewResponseController(c.w).Flush()
	}
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		return n, errUnread
	}
	return n, nil
}
