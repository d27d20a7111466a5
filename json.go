package idem

import (
	"encoding/json"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// JSON is an immutable JSON value that keeps the order of its keys and the spelling of its numbers, since
// templates print it into the prompt. Make one with json.Unmarshal or [NewJSON]. The zero JSON is no value.
type JSON struct{ value jsonv.Value }

// NewJSON returns the JSON that json.Marshal writes for v.
func NewJSON(v any) (JSON, error) {
	if parsed, ok := v.(jsonv.Value); ok { // the server's, which is shared and not copied
		return JSON{parsed}, nil
	}
	var j JSON
	text, err := json.Marshal(v)
	if err == nil {
		err = j.UnmarshalJSON(text)
	}
	return j, err
}

// IsZero reports whether j is no value, which differs from null.
func (j JSON) IsZero() bool { return j.value.IsZero() }

// String returns compact JSON.
func (j JSON) String() string { return j.value.String() }

// MarshalJSON writes compact JSON, and null for the zero JSON.
func (j JSON) MarshalJSON() ([]byte, error) { return j.value.MarshalJSON() }

// UnmarshalJSON reads one value. A repeated key keeps its first place and its last value.
func (j *JSON) UnmarshalJSON(data []byte) error { return j.value.UnmarshalJSON(data) }
