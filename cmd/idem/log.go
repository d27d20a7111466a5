package main

import (
	"bytes"
	"io"
	"log/slog"
	"sync"
	"time"
)

const (
	maxLogBacklog = 1 << 20
	// logPatience is how long a line waits to be written, so that a log that is read loses none in a crash.
	logPatience = 20 * time.Millisecond
	// logFlushTime is how long an exit waits for the log's reader.
	logFlushTime = time.Second
)

func newLogger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			a.Value = slog.StringValue(a.Value.Time().Format(time.RFC3339))
		}
		return a
	}}))
}

// lossyLog keeps a reader that has stopped from stopping the server. Past a backlog it drops lines, and
// tells their number when the reader goes on.
type lossyLog struct {
	out io.Writer

	mu      sync.Mutex
	backlog []byte
	dropped int
	drained chan struct{} // closed once all is written; nil if that is so already
}

func (l *lossyLog) Write(text []byte) (int, error) {
	l.mu.Lock()
	if l.dropped > 0 || len(l.backlog) >= maxLogBacklog {
		l.dropped += bytes.Count(text, []byte("\n"))
	} else {
		l.backlog = append(l.backlog, text...)
	}
	idle := l.drained == nil
	if idle {
		l.drained = make(chan struct{})
		go l.drain()
	}
	l.mu.Unlock()
	if idle {
		l.flush(logPatience)
	}
	return len(text), nil
}

func (l *lossyLog) drain() {
	for {
		l.mu.Lock()
		text, dropped := l.backlog, l.dropped
		l.backlog, l.dropped = nil, 0
		if len(text) == 0 {
			close(l.drained)
			l.drained = nil
			l.mu.Unlock()
			return
		}
		l.mu.Unlock()
		_, _ = l.out.Write(text) // there is nowhere to report a log that fails
		if dropped > 0 {
			newLogger(l.out).Warn("the log was not read, so lines were dropped", "lines", dropped)
		}
	}
}

// flush waits until all is written, but no longer than limit.
func (l *lossyLog) flush(limit time.Duration) {
	l.mu.Lock()
	drained := l.drained
	l.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(limit):
		}
	}
}
