package api

import (
	"bytes"
	"cmp"
	"io"
)

// EventWriter gathers server-sent events until the server flushes them. Its zero value is ready to use.
type EventWriter struct {
	pending bytes.Buffer
	err     error
}

// Send adds an event whose data is JSON. The name may be empty.
func (w *EventWriter) Send(name string, data any) {
	if name != "" {
		w.pending.WriteString("event: " + name + "\n")
	}
	w.pending.WriteString("data: ")
	w.err = cmp.Or(w.err, WriteJSON(&w.pending, data))
	w.pending.WriteByte('\n')
}

// SendText adds an unnamed event whose data is one line of text.
func (w *EventWriter) SendText(line string) { w.pending.WriteString("data: " + line + "\n\n") }

// Empty reports whether there is nothing to flush.
func (w *EventWriter) Empty() bool { return w.pending.Len() == 0 }

// Flush writes the events that were added since the last call.
func (w *EventWriter) Flush(to io.Writer) error {
	if w.err == nil {
		_, w.err = w.pending.WriteTo(to)
	}
	w.pending.Reset()
	return w.err
}
