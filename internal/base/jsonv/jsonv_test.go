package jsonv

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestPythonSpelling(t *testing.T) {
	for input, want := range map[string]string{
		`{"b":1,"a":1.0,"b":2}`:                      `{"b": 2, "a": 1.0}`,
		`[1e2,1.50,0.00001,1e16,1e15,-0,-0.0,1e999]`: `[100.0, 1.5, 1e-05, 1e+16, 1000000000000000.0, 0, -0.0, Infinity]`,
		`123456789012345678901234567890`:             `123456789012345678901234567890`,
		`"\u00e9\/<\ud83c\udf0a\ud83c\n\u0001"`:      "\"é/<🌊\ufffd\\n\\u0001\"",
		` [ {} , [ ] , null , true ] `:               `[{}, [], null, true]`,
	} {
		v, err := Parse(input)
		if got := string(v.Append(nil, Python)); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", input, got, err, want)
		}
	}
}

func TestRepeatedKeyInLargeObject(t *testing.T) {
	var b strings.Builder
	for i := range 3 * indexFrom {
		fmt.Fprintf(&b, `"k%d":0,`, i)
	}
	v, err := Parse("{" + b.String() + `"k1":1,"k40":2}`)
	if m := v.Members(); err != nil || len(m) != 3*indexFrom || m[1].Value.Number() != "1" || m[40].Value.Number() != "2" {
		t.Errorf("got %s, %v", v, err)
	}
}

func TestDepthLimit(t *testing.T) {
	for depth, ok := range map[int]bool{MaxDepth: true, MaxDepth + 1: false} {
		if _, err := Parse(strings.Repeat("[", depth) + strings.Repeat("]", depth)); (err == nil) != ok {
			t.Errorf("depth %d: %v", depth, err)
		}
	}
}

func TestAsStructField(t *testing.T) {
	const input = `{"a":{"z":2.0,"y":[3]},"b":null}`
	var s struct {
		A Value `json:"a,omitzero"`
		B Value `json:"b,omitzero"`
		C Value `json:"c,omitzero"`
	}
	if err := json.Unmarshal([]byte(input), &s); err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(s); err != nil || string(got) != input {
		t.Errorf("got %s, %v", got, err)
	}
}

// FuzzParse judges the parser and the writer by encoding/json.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-2.5e+3,"\ud83c\udf0a\ud83c\u0041"],"a":null}`, "\"\xff\xfe\"", `01`, `1.`, `-`, `[1,]`, `{"a" 1}`,
		`"\x"`, `"\u+123"`, "\"\n\"", `tru`, `1 1`, ``,
	} {
		f.Add(seed)
	}
	decode := func(text string) (v any) {
		d := json.NewDecoder(strings.NewReader(text))
		d.UseNumber()
		if err := d.Decode(&v); err != nil {
			return err
		}
		return v
	}
	f.Fuzz(func(t *testing.T, input string) {
		v, err := Parse(input)
		if err != nil && strings.Contains(err.Error(), "nested") {
			return
		}
		if (err == nil) != json.Valid([]byte(input)) {
			t.Fatalf("%q: %v", input, err)
		}
		escaped := Style{Comma: ",", Colon: ":", ASCII: true, Multiline: true, SortKeys: true}
		for _, style := range []Style{Compact, escaped} {
			if got := string(v.Append(nil, style)); err == nil && !reflect.DeepEqual(decode(got), decode(input)) {
				t.Fatalf("%q became %q", input, got)
			}
		}
	})
}
