package replay

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/audit/client"
)

// Version is the trace format that this release reads and writes.
const Version = 1

// Trace is the turns of some agents. A turn holds only what changed, so a trace grows with the
// conversations and not with their square.
type Trace struct {
	Header
	Turns []Turn
}

// Header is a trace's first line: what all agents share.
type Header struct {
	Version int               `json:"idem_trace"`
	System  string            `json:"system,omitempty"`
	Tools   []json.RawMessage `json:"tools,omitempty"`
}

// Turn changes an agent's history, in the order of its fields, and asks for an answer. Messages are
// numbered from 0, without the system prompt.
type Turn struct {
	Agent     string                 `json:"agent"`
	Keep      *int                   `json:"keep,omitempty"` // drops all but so many messages
	Replace   map[int]client.Message `json:"replace,omitempty"`
	Append    []client.Message       `json:"append,omitempty"`
	MaxTokens int                    `json:"max_tokens"`
}

// apply returns the history after a turn, and how many of its first messages are untouched.
func (t *Turn) apply(history []client.Message) (after []client.Message, untouched int) {
	if t.Keep != nil {
		history = history[:*t.Keep]
	}
	after, untouched = slices.Concat(history, t.Append), len(history)
	for i, m := range t.Replace {
		after[i], untouched = m, min(untouched, i)
	}
	return after, untouched
}

// check returns the length of the history after a turn, given that before it.
func (t *Turn) check(length int) (int, error) {
	switch {
	case t.Agent == "":
		return 0, errors.New("agent is missing")
	case t.MaxTokens < 1:
		return 0, errors.New("max_tokens must be at least 1")
	case t.Keep != nil && (*t.Keep < 0 || *t.Keep > length):
		return 0, fmt.Errorf("keep is %d, but the history has %d messages", *t.Keep, length)
	case t.Keep != nil:
		length = *t.Keep
	}
	messages := slices.Clone(t.Append)
	for _, i := range slices.Sorted(maps.Keys(t.Replace)) {
		if i < 0 || i >= length {
			return 0, fmt.Errorf("replace names message %d, but the history has %d", i, length)
		}
		messages = append(messages, t.Replace[i])
	}
	for _, m := range messages {
		if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, m.Role) {
			return 0, fmt.Errorf("a role is %.40q, but must be system, developer, user, assistant or tool", m.Role)
		}
	}
	length += len(t.Append)
	if length == 0 {
		return 0, errors.New("the history is empty; append a message")
	}
	return length, nil
}

// Parse reads a trace in JSON Lines. Its errors name the line.
func Parse(text []byte) (*Trace, error) {
	trace, lengths, number := &Trace{}, map[string]int{}, 0
	for line := range bytes.Lines(text) {
		number++
		line = bytes.TrimSpace(line)
		if len(line) > 0 {
			if err := trace.add(line, lengths); err != nil {
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if len(trace.Turns) == 0 {
		return nil, errors.New("the trace has no turns")
	}
	return trace, nil
}

func (t *Trace) add(line []byte, lengths map[string]int) (err error) {
	if t.Version == 0 {
		// The version comes first, since a later one may have fields that this one lacks.
		_ = json.Unmarshal(line, &t.Header)
		switch t.Version {
		case 0:
			return fmt.Errorf(`a trace must start with a line such as {"idem_trace":%d}`, Version)
		case Version:
			return decode(line, &t.Header)
		default:
			return fmt.Errorf("the trace has version %d, but this release reads version %d", t.Version, Version)
		}
	}
	var turn Turn
	if err := decode(line, &turn); err != nil {
		return err
	}
	lengths[turn.Agent], err = turn.check(lengths[turn.Agent])
	t.Turns = append(t.Turns, turn)
	return err
}

// decode refuses unknown fields, since a misspelt one would silently change the work.
func decode(line []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("a line must hold a JSON object")
		}
		return fmt.Errorf("%s cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if decoder.InputOffset() < int64(len(line)) {
		return errors.New("text follows the JSON object")
	}
	return nil
}

// Write writes the trace as Parse takes it.
func (t *Trace) Write(w io.Writer) error {
	out := bufio.NewWriter(w)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(t.Header); err != nil {
		return err
	}
	for _, turn := range t.Turns {
		if err := encoder.Encode(turn); err != nil {
			return err
		}
	}
	return out.Flush()
}
