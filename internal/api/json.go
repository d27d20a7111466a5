package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"unicode"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/base/textfile"
)

// MaxValues bounds the JSON values in a body, since two bytes of it can make a value of a hundred.
const MaxValues = 1 << 20

// Unmarshal reads a request's body into a struct. Unknown fields are ignored, and a field of the wrong
// type is refused by name.
func Unmarshal(body []byte, into any) error {
	body, err := textfile.Decode(body)
	if err != nil {
		return Invalid("", "the body is not valid JSON: %v", err)
	}
	if countValues(body) > MaxValues {
		return Invalid("", "the body has more than %d commas and opening brackets, which is the limit on JSON values", MaxValues)
	}
	if err = json.Unmarshal(body, into); err == nil {
		return nil
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return Invalid("", "the body is not valid JSON: %v", err)
	case mismatch.Field == "":
		return Invalid("", "the body must be a JSON object")
	default:
		param := wirePath(mismatch.Field)
		return Invalid(param, "%s must be %s, but has %s", param, describe(mismatch.Type), mismatch.Value)
	}
}

// countValues also counts inside strings, because the arguments of calls are parsed out of those.
func countValues(body []byte) int {
	return bytes.Count(body, []byte(",")) + bytes.Count(body, []byte("[")) + bytes.Count(body, []byte("{"))
}

// wirePath drops the names of embedded structs, which unlike wire names have a capital, from a path.
func wirePath(path string) string {
	var kept []string
	for name := range strings.SplitSeq(path, ".") {
		if !strings.ContainsFunc(name, unicode.IsUpper) {
			kept = append(kept, name)
		}
	}
	return strings.Join(kept, ".")
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return "an integer"
	case reflect.Float32, reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// Missing reports whether a field was left out or null, which clients use alike.
func Missing(v jsonv.Value) bool { return v.Kind() == jsonv.Absent || v.Kind() == jsonv.Null }

// WriteJSON writes a value as one line.
func WriteJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// Public returns v as the library takes it, without a copy.
func Public(v jsonv.Value) idem.JSON {
	j, _ := idem.NewJSON(v) // a parsed value cannot fail
	return j
}
