package api

import (
	"cmp"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
)

// thinking collects the fields that control reasoning. A switch wins over an effort, which by itself turns
// reasoning on.
type thinking struct {
	mode     idem.ThinkingMode
	switched string // the field that set the mode
	effort   string
	budget   int
}

// readThinking takes the spellings of OpenAI, Anthropic, vLLM, llama-server, ollama and OpenRouter.
func readThinking(f *Fields) idem.Thinking {
	var t thinking
	t.readSwitch(f, "enable_thinking")
	t.readEffort(f, "reasoning_effort")
	t.readBudget(f, "thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens", "thinking_budget")
	for _, name := range []string{"think", "reasoning", "thinking"} {
		switch kind := f.Value(name).Kind(); {
		case kind == jsonv.String:
			t.readEffort(f, name)
		case kind == jsonv.Object:
			t.readObject(f.Object(name))
		case kind == jsonv.Bool:
			t.readSwitch(f, name)
		case kind != jsonv.Absent:
			f.Refuse(name, "must be true, false, an effort or an object")
		}
	}
	if t.mode == idem.ThinkingOff {
		return idem.Thinking{Mode: idem.ThinkingOff}
	}
	if t.effort != "" {
		t.mode = idem.ThinkingOn
	}
	return idem.Thinking{Mode: t.mode, Effort: t.effort, Budget: t.budget}
}

func (t *thinking) readObject(f *Fields) {
	switch f.Text("type") {
	case "":
	case "enabled", "adaptive":
		t.turn(f, "type", true)
	case "disabled", "between_tools": // the second allows only the notes that any model may write between calls
		t.turn(f, "type", false)
	default:
		f.Refuse("type", "must be enabled, adaptive, between_tools or disabled")
	}
	t.readSwitch(f, "enabled")
	t.readEffort(f, "effort")
	t.budget = cmp.Or(max(Or(f.Int("budget_tokens", "max_tokens"), 0), 0), t.budget)
	f.Ignore("summary", "generate_summary", "display") // reasoning always comes whole
	f.RefuseUnlessNeutral(Unsupported{"exclude", "false", "send include_reasoning to /v1/chat/completions"})
}

func (t *thinking) readSwitch(f *Fields, name string) {
	if on := f.Bool(name); on != nil {
		t.turn(f, name, *on)
	}
}

func (t *thinking) readEffort(f *Fields, name string) {
	switch effort := f.Text(name); effort {
	case "":
	case "none", "off", "disabled", "false":
		t.turn(f, name, false)
	case "on", "enabled", "true":
		t.turn(f, name, true)
	default:
		if t.effort != "" && t.effort != effort {
			f.Refuse(name, "differs from another effort in the request; send one of them")
		}
		t.effort = effort
	}
}

// readBudget takes a number of tokens, where 0 is none and less is no limit.
func (t *thinking) readBudget(f *Fields, names ...string) {
	budget := Or(f.Int(names...), -1)
	if budget == 0 {
		name, _ := f.Find(names...)
		t.turn(f, name, false)
	}
	t.budget = max(budget, 0)
}

func (t *thinking) turn(f *Fields, name string, on bool) {
	mode := idem.ThinkingOff
	if on {
		mode = idem.ThinkingOn
	}
	if t.switched != "" && t.mode != mode {
		f.Refuse(name, "and %s disagree on whether to reason; send one of them", t.switched)
	}
	t.mode, t.switched = mode, f.path+name
}
