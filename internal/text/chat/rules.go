package chat

import (
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/text/grammar"
)

var parameterTags = grammar.Tags{Open: parameterOpen, AfterKey: afterName, Close: parameterClose, End: functionClose}

// besideTag is the white space next to a call's tags. No template indents there, and small models would stall.
var besideTag = grammar.Literal("", " ", "\n")

// replyRule returns the grammar of a whole reply: free reasoning, and then the answer.
func (t *Turn) replyRule(req *Request) (grammar.Rule, error) {
	answer, free, err := t.answerRule(req)
	if err != nil || t.thinking == thinkingOver {
		return answer, err
	}
	tags, gap := t.reply.format.think, grammar.Literal("", "\n", "\n\n")
	reasoning := grammar.Sequence(grammar.TextUntil(tags.close), gap, answer)
	if free { // no answer is owed, so the model may stop wherever it would without a grammar
		reasoning = grammar.Choice(reasoning, grammar.TextWithout(tags.close))
	}
	if t.thinking == thinkingOpen {
		return reasoning, nil
	}
	if t.reply.format.verbatim {
		gap = grammar.Literal("")
	}
	return grammar.Choice(answer, grammar.Sequence(gap, grammar.Literal(tags.open), reasoning)), nil
}

// answerRule returns the grammar of what follows the reasoning, and whether that may be free text.
func (t *Turn) answerRule(req *Request) (answer grammar.Rule, free bool, err error) {
	bare := t.reply.format.calls == bareJSON
	opening := callOpen
	if bare {
		opening = nameKey
	}
	body, err := t.callBody()
	if err != nil {
		return nil, false, err
	}
	mode, most := req.ToolChoice.Mode, grammar.Unbounded
	if req.SingleCall || mode == ChoiceNamed || t.reply.format.oneCallPerTurn {
		most = 1
	}
	calls := grammar.Sequence(grammar.Literal(opening), body)
	if most != 1 {
		calls = grammar.Sequence(calls, grammar.Repeat(grammar.Sequence(besideTag, calls), 0, most))
	}
	switch {
	case t.reply.jsonAnswer:
		value, err := t.responseRule(req.Response)
		if mode == ChoiceRequired || mode == ChoiceNamed {
			return calls, false, err
		}
		return grammar.Choice(value, calls), false, err
	case mode == ChoiceRequired || mode == ChoiceNamed:
		return calls, false, nil
	case len(t.tools) == 0:
		return grammar.Text(), true, nil
	case bare:
		return grammar.Choice(grammar.TextNotStarting(opening), calls), true, nil
	}
	// With no callable tool the body matches nothing, which leaves text that cannot open a call.
	textThenCall := grammar.Sequence(grammar.TextUntil(opening), body)
	if most == 1 {
		return grammar.Choice(grammar.TextWithout(opening), textThenCall), true, nil
	}
	return grammar.Sequence(grammar.Repeat(textThenCall, 0, most), grammar.TextWithout(opening)), true, nil
}

// callBody returns the grammar of a call to any callable tool, from after the text that opens it.
func (t *Turn) callBody() (grammar.Rule, error) {
	lit, space := grammar.Literal, grammar.Space()
	var before, between, after grammar.Rule // around the name and the arguments
	switch t.reply.format.calls {
	case jsonInTags:
		before = grammar.Sequence(besideTag, lit(nameKey), space, lit(`"`))
		between = grammar.Sequence(lit(`",`), space, lit(`"arguments":`), space)
		after = grammar.Sequence(lit("}"), besideTag, lit(callClose))
	case bareJSON:
		before = grammar.Sequence(space, lit(`"`))
		between = grammar.Sequence(lit(`",`), space, lit(`"parameters":`), space)
		after = lit("}")
	case xmlParameters:
		before, between, after = grammar.Sequence(besideTag, lit(functionOpen)), lit(afterName), lit("\n"+callClose)
	}
	options := make([]grammar.Rule, len(t.reply.tools))
	total := new(grammar.Total)
	for i, tool := range t.reply.tools {
		arguments, err := t.argumentsRule(tool, total)
		if err != nil {
			return nil, err
		}
		options[i] = grammar.Sequence(lit(tool.name), between, arguments)
	}
	return grammar.Sequence(before, grammar.Choice(options...), after), nil
}

// argumentsRule compiles a strict tool now, since it may have to be refused, and any other when it is called.
func (t *Turn) argumentsRule(tool offeredTool, total *grammar.Total) (grammar.Rule, error) {
	compile := func() (grammar.Rule, []string, error) {
		opts := grammar.Options{Strict: tool.Strict, Object: true, Total: total}
		if t.reply.format.calls == xmlParameters {
			return grammar.Parameters(tool.schema, parameterTags, opts)
		}
		return grammar.Schema(tool.schema, opts)
	}
	if tool.Strict {
		rule, _, err := compile()
		if err != nil {
			return nil, refuse("tools", "the strict tool %q is refused: %v", tool.name, err)
		}
		return rule, nil
	}
	return grammar.Lazy(func() grammar.Rule {
		rule, warnings, _ := compile() // only a strict schema fails
		t.unenforced.add(tool.name, warnings)
		return rule
	}), nil
}

// unenforcedList is written by whichever goroutine drives a constraint.
type unenforcedList struct {
	mu    sync.Mutex
	notes []string
}

func (l *unenforcedList) add(tool string, warnings []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, warning := range warnings {
		l.notes = append(l.notes, fmt.Sprintf("tool %q: %s", tool, warning))
	}
}

// Unenforced returns, for the log, the keywords that could not be enforced in the tools called so far.
// They are not among the prompt's Notes because a tool's schema is read only when it is called.
func (t *Turn) Unenforced() []string {
	t.unenforced.mu.Lock()
	defer t.unenforced.mu.Unlock()
	return slices.Clone(t.unenforced.notes)
}
