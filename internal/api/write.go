package api

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"iter"
)

// BufferBytes is how much of a reply is gathered for one write.
const BufferBytes = 16 << 10

// List is a JSON array whose items are made as they are written, so that only one is in memory.
type List iter.Seq[any]

// ListOf returns the List that has item(v) for each v.
func ListOf[T any](all iter.Seq[T], item func(T) any) List {
	return func(yield func(any) bool) {
		for v := range all {
			if !yield(item(v)) {
				return
			}
		}
	}
}

// Extended is the JSON object of Base, which may be nil, with one more member. Base and Value may be
// Extended too, and Value a List.
type Extended struct {
	Base  any
	Key   string // needs no escapes
	Value any
}

// WriteJSON writes a value as one line.
func WriteJSON(w *bufio.Writer, v any) error {
	j := jsonWriter{out: w}
	j.encoder = json.NewEncoder(&j.piece)
	j.encoder.SetEscapeHTML(false)
	j.value(v)
	j.text("\n")
	return j.err
}

type jsonWriter struct {
	out     *bufio.Writer
	encoder *json.Encoder // into piece
	piece   bytes.Buffer
	err     error
}

func (j *jsonWriter) value(v any) {
	switch v := v.(type) {
	case Extended:
		j.open(v)
		j.text("}")
	case List:
		j.text("[")
		separator := ""
		for item := range v {
			j.text(separator)
			j.value(item)
			if j.err != nil {
				return
			}
			separator = ","
		}
		j.text("]")
	default:
		j.encode(v, "\n")
	}
}

// open writes an object without its closing brace.
func (j *jsonWriter) open(e Extended) {
	switch base := e.Base.(type) {
	case nil:
		j.text("{")
	case Extended:
		j.open(base)
		j.text(",")
	default:
		j.encode(base, "}\n")
		j.text(",")
	}
	j.text(`"` + e.Key + `":`)
	j.value(e.Value)
}

func (j *jsonWriter) encode(v any, without string) {
	j.piece.Reset()
	j.err = cmp.Or(j.err, j.encoder.Encode(v))
	if j.err == nil {
		_, j.err = j.out.Write(bytes.TrimSuffix(j.piece.Bytes(), []byte(without)))
	}
}

func (j *jsonWriter) text(s string) {
	if j.err == nil {
		_, j.err = j.out.WriteString(s)
	}
}

// EventWriter writes server-sent events. They go out when its buffer is full, or at Flush.
type EventWriter struct {
	out     *bufio.Writer
	pending bool
	err     error
}

// NewEventWriter returns an EventWriter to w.
func NewEventWriter(w io.Writer) *EventWriter {
	return &EventWriter{out: bufio.NewWriterSize(w, BufferBytes)}
}

// Send adds an event whose data is JSON. The name may be empty.
func (w *EventWriter) Send(name string, data any) {
	if name != "" {
		w.text("event: " + name + "\n")
	}
	w.text("data: ")
	w.err = cmp.Or(w.err, WriteJSON(w.out, data))
	w.text("\n")
}

// SendLine adds a line of JSON, for a stream that consists of those instead of events.
func (w *EventWriter) SendLine(data any) {
	w.err, w.pending = cmp.Or(w.err, WriteJSON(w.out, data)), true
}

// SendText adds an unnamed event whose data is one line of text.
func (w *EventWriter) SendText(line string) { w.text("data: " + line + "\n\n") }

func (w *EventWriter) text(s string) {
	_, _ = w.out.WriteString(s) // Flush returns its error
	w.pending = true
}

// Pending reports whether an event was added since the last Flush.
func (w *EventWriter) Pending() bool { return w.pending }

// Flush writes what is left, and returns the first error of any write.
func (w *EventWriter) Flush() error {
	w.pending = false
	if w.err != nil {
		return w.err
	}
	return w.out.Flush()
}
