package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/jinja"
)

// omission is a part of a conversation that a template leaves out.
type omission struct {
	what     string
	remedies []shape // that may make it show
}

func (o *omission) Error() string { return "it leaves out " + o.what }

func omitted(remedies []shape, format string, args ...any) error {
	return &omission{fmt.Sprintf(format, args...), remedies}
}

// trace steps through the strings of a template's data, and says how much of each was printed.
type trace struct {
	shown      []int
	separators []string // those still in a message are switches or punctuation
}

// skip steps over v, and returns the counts of its strings.
func (t *trace) skip(v jsonv.Value) []int {
	n := jinja.Strings(v)
	counts := t.shown[:n]
	t.shown = t.shown[n:]
	return counts
}

// whole reports whether so many bytes can be all of text, which a template may trim, and join again by lines.
func (t *trace) whole(text string, shown int) bool {
	text = strings.TrimSpace(text)
	if shown >= len(text) || slices.Contains(roleNames, text) {
		return true
	}
	for _, separator := range append([]string{"\n", "\r"}, t.separators...) {
		text = strings.ReplaceAll(text, separator, "")
	}
	return shown >= len(strings.TrimSpace(text))
}

// values steps over v, and reports whether each string in it, keys aside, was printed whole.
func (t *trace) values(v jsonv.Value) bool {
	if v.Kind() == jsonv.String {
		return t.whole(v.Str(), t.skip(v)[0])
	}
	all := true
	for _, item := range v.Items() {
		all = t.values(item) && all
	}
	for _, m := range v.Members() {
		t.shown = t.shown[1:]
		all = t.values(m.Value) && all
	}
	return all
}

// members steps over an object. visit reports whether it has stepped over a value itself.
func (t *trace) members(object jsonv.Value, visit func(jsonv.Member) bool) {
	for _, m := range object.Members() {
		t.shown = t.shown[1:]
		if !visit(m) {
			t.skip(m.Value)
		}
	}
}

// content steps over a message's content, and reports whether its text was printed whole, but for some first bytes.
func (t *trace) content(v jsonv.Value, first int) bool {
	if v.Kind() == jsonv.String {
		return t.whole(v.Str()[first:], t.skip(v)[0])
	}
	all := true
	for _, part := range v.Items() {
		t.members(part, func(m jsonv.Member) bool {
			if m.Key == "text" {
				all = t.content(m.Value, first) && all
			}
			return m.Key == "text"
		})
	}
	return all
}

// check returns the first omission in out, the rendering of c.
func (t *Template) check(c conversation, data []jsonv.Member, out jinja.Output) error {
	tr := &trace{out.Shown, out.Separators}
	for i, object := range data[0].Value.Items() {
		m := c.messages[i]
		var lost error
		tr.members(object, func(member jsonv.Member) bool {
			switch {
			case lost != nil:
				return false
			case member.Key == "content":
				if !tr.content(member.Value, m.inlineReasoning(t.format.think)) {
					lost = omitted(textRemedies[m.role], "text of message %d (%s)", m.index, m.role)
				}
			case member.Key == "tool_calls":
				if j := tr.firstLostCall(member.Value); j >= 0 {
					lost = omitted([]shape{splitCalls, callsInText}, "the call to %q in message %d", m.calls[j].Name, m.index)
				}
			default:
				return false
			}
			return true
		})
		if lost != nil {
			return lost
		}
	}
	for i, tool := range data[1].Value.Items() {
		if !slices.ContainsFunc(tr.skip(tool), func(shown int) bool { return shown > 0 }) {
			return omitted(t.format.toolRemedies(), "the tool %q", c.tools[i].name)
		}
	}
	return t.checkImages(c.messages, out)
}

var textRemedies = map[Role][]shape{
	System:     {systemAsUser},
	User:       {addQuestion, joinUsers},
	Assistant:  {textApart, callsInText, callsInText | resultsAsUser, addQuestion},
	ToolResult: {splitCalls, resultsAsUser},
}

// firstLostCall steps over a message's calls, and returns the index of the first that is not whole, or -1.
func (t *trace) firstLostCall(calls jsonv.Value) int {
	first := -1
	for i, call := range calls.Items() {
		t.members(call, func(m jsonv.Member) bool {
			if m.Key == "function" && !t.values(m.Value) && first < 0 {
				first = i
			}
			return m.Key == "function"
		})
	}
	return first
}
