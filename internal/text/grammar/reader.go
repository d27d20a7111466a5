package grammar

import (
	"slices"
	"strings"
	"sync"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

const (
	readerCacheBytes = 128 << 10
	jsonSpace        = " \t\r\n"
)

// Reader turns tagged parameters back into JSON. Only the schema says whether 23457 is a string or a
// number, so it tries each reading on the schema's grammar for JSON. It is safe for concurrent use.
type Reader struct{ rule func() Rule }

// NewReader returns the reader of a tool's arguments. It does no work until a call is read.
func NewReader(schema jsonv.Value) *Reader {
	return &Reader{sync.OnceValue(func() Rule {
		rule, _, _ := Schema(schema, Options{Arguments: true}) // only a strict schema fails
		return rule
	})}
}

// Call converts the parameters of one call. Each of its methods returns the JSON that has become certain.
// For each parameter come Key, any number of Writes and EndValue; and after them all, End.
type Call struct {
	automaton *automaton
	// readings has more than one only where the type of a value depends on a parameter that is yet to come.
	readings []reading
	started  bool
	empty    *state // before any parameter that the schema allows

	key      string // in JSON, with the comma before it and the colon after
	mode     valueMode
	held     []byte
	inString *state // where the first reading is if the value so far is a string; nil if it cannot be
	inJSON   *state // likewise, if it is JSON
}

// reading is one way to understand the parameters so far.
type reading struct {
	at      *state
	pending string // its JSON that is not yet returned
}

type valueMode uint8

const (
	undecided valueMode = iota // held back until its type is known
	asString
	asJSON
)

// Start begins a call.
func (r *Reader) Start() *Call {
	a := newAutomaton(readerCacheBytes)
	empty := a.read(a.start(r.rule()), "{")
	return &Call{automaton: a, readings: []reading{{empty, "{"}}, empty: empty}
}

// emit adds JSON to all readings, and returns what is certain.
func (c *Call) emit(json string) (certain string) {
	for i := range c.readings {
		c.readings[i].pending += json
	}
	if len(c.readings) == 1 {
		certain, c.readings[0].pending = c.readings[0].pending, ""
	}
	return certain
}

// Key begins a parameter.
func (c *Call) Key(key string) string {
	json := jsonv.NewString(key).String() + ": "
	c.key = json
	if c.readings[0].at != c.empty {
		c.key = "," + json
	}
	if c.started {
		json = ", " + json
	}
	c.started, c.mode, c.held = true, undecided, nil
	c.inJSON = c.automaton.read(c.readings[0].at, c.key)
	c.inString = c.automaton.read(c.inJSON, `"`)
	return c.emit(json)
}

func escape(text string) string {
	quoted := jsonv.NewString(text).String()
	return quoted[1 : len(quoted)-1]
}

// Write takes more of a parameter's raw text.
func (c *Call) Write(text string) (json string) {
	for ; c.mode == undecided && text != ""; text = text[1:] { // by bytes, so that the pieces cannot matter
		json = c.hold(text[:1])
	}
	if c.mode == asString {
		text = escape(text)
		c.inString = c.automaton.read(c.inString, text)
	} else {
		c.inJSON = c.automaton.read(c.inJSON, text)
	}
	return json + text
}

// hold takes a byte of a value whose type is not known, and returns the JSON so far if that settles it.
func (c *Call) hold(b string) string {
	c.held = append(c.held, b...)
	c.inString, c.inJSON = c.automaton.read(c.inString, escape(b)), c.automaton.read(c.inJSON, b)
	switch {
	case len(c.readings) > 1:
	case c.inString != nil && (c.inJSON == nil || c.held[0] == '"') && !mayBePython(c.held):
		c.mode = asString
		return `"` + escape(string(c.held))
	case c.inString == nil && c.inJSON != nil && (c.held[0] == '{' || c.held[0] == '['):
		c.mode = asJSON
		return string(c.held)
	}
	return ""
}

func mayBePython(start []byte) bool {
	for spelling := range pythonScalars {
		if len(start) <= len(spelling) && spelling[:len(start)] == string(start) {
			return true
		}
	}
	return false
}

// EndValue ends a parameter. A value that the schema does not allow is passed on, and then disregarded.
func (c *Call) EndValue() string {
	if c.mode == undecided {
		return c.decide(string(c.held))
	}
	at, end := c.inJSON, ""
	if c.mode == asString {
		at, end = c.inString, `"`
	}
	if next := c.after(at, end); next != nil {
		c.readings[0].at = next
	}
	return end
}

// after returns the state after the rest of a value. A space ends it, so that all values lead to the same place.
func (c *Call) after(s *state, rest string) *state { return c.automaton.read(s, rest+" ") }

// decide reads a whole value in each way that the schema allows.
func (c *Call) decide(raw string) string {
	text, json := jsonv.NewString(raw).String(), strings.Trim(raw, jsonSpace)
	if meaning, ok := pythonScalars[json]; ok {
		json = meaning
	}
	parsed, err := jsonv.Parse(json)
	isJSON := err == nil && parsed.Kind() != jsonv.String
	var next []reading
	for _, r := range c.readings {
		start, values := c.automaton.read(r.at, c.key), []string{text}
		if isJSON {
			values = []string{json, text}
			if c.suggestsString(start, raw, parsed) {
				slices.Reverse(values)
			}
		}
		for _, value := range values {
			if at := c.after(start, value); at != nil {
				next = append(next, reading{at, r.pending + value})
			}
		}
	}
	if len(next) > 0 {
		c.readings = c.distinct(next)
		return c.emit("")
	}
	if isJSON && c.automaton.read(c.readings[0].at, c.key+`"`) == nil {
		return c.emit(json)
	}
	return c.emit(text)
}

// suggestsString reports whether a text that is also JSON is more likely a string, should both be allowed: if it
// has white space around it, if the schema singles it out, or if it is like 1.0 and could not be 1.5.
func (c *Call) suggestsString(start *state, raw string, parsed jsonv.Value) bool {
	return strings.Trim(raw, jsonSpace) != raw || c.automaton.read(start, `"`+escape(raw)+"~") == nil ||
		parsed.Kind() == jsonv.Float && c.automaton.read(start, strings.Split(strings.ToLower(raw), ".")[0]+".5") == nil
}

// distinct drops each reading after which nothing may follow that may not follow an earlier one.
func (c *Call) distinct(readings []reading) []reading {
	seen := map[*thread]bool{}
	return slices.DeleteFunc(readings, func(r reading) bool {
		known := len(seen)
		for _, t := range c.automaton.adopt(r.at).threads {
			seen[t] = true
		}
		return len(seen) == known
	})
}

// End ends the call, with the first reading that lacks nothing.
func (c *Call) End() string {
	i := slices.IndexFunc(c.readings, func(r reading) bool { return c.automaton.read(r.at, "}") != nil })
	return c.readings[max(i, 0)].pending + "}"
}
