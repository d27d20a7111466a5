package chat

import (
	"github.com/idem-llm/idem/internal/text/grammar"
)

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
	rules, err := t.callRules(req)
	if err != nil {
		return nil, false, err
	}
	mode, calls := req.ToolChoice.Mode, rules.only()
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
	}
	return t.reply.format.calls.answer(rules), true, nil
}

// callRules is the grammar of the calls that a reply may make.
type callRules struct {
	opening string
	body    grammar.Rule // of one call, after its opening; with no callable tool it matches nothing
	most    int
}

// only matches calls and no text.
func (c callRules) only() grammar.Rule {
	call := grammar.Sequence(grammar.Literal(c.opening), c.body)
	if c.most == 1 {
		return call
	}
	return grammar.Sequence(call, grammar.Repeat(grammar.Sequence(besideTag, call), 0, c.most))
}

// textAndCallsRule matches text in which a call may open anywhere.
func textAndCallsRule(c callRules) grammar.Rule {
	textThenCall := grammar.Sequence(grammar.TextUntil(c.opening), c.body)
	if c.most == 1 {
		return grammar.Choice(grammar.TextWithout(c.opening), textThenCall)
	}
	return grammar.Sequence(grammar.Repeat(textThenCall, 0, c.most), grammar.TextWithout(c.opening))
}

// toolRule is a callable tool and the grammar of its arguments.
type toolRule struct {
	name      string
	arguments grammar.Rule
}

// anyTool matches what spell makes of any one of the tools.
func anyTool(tools []toolRule, spell func(toolRule) grammar.Rule) grammar.Rule {
	options := make([]grammar.Rule, len(tools))
	for i, tool := range tools {
		options[i] = spell(tool)
	}
	return grammar.Choice(options...)
}

func (t *Turn) callRules(req *Request) (callRules, error) {
	tools, total := make([]toolRule, len(t.reply.tools)), new(grammar.Total)
	for i, tool := range t.reply.tools {
		arguments, err := t.argumentsRule(tool, total)
		if err != nil {
			return callRules{}, err
		}
		tools[i] = toolRule{tool.name, arguments}
	}
	f := t.reply.format
	rules := callRules{opening: f.calls.opening, body: f.calls.call(tools), most: grammar.Unbounded}
	if req.SingleCall || req.ToolChoice.Mode == ChoiceNamed || f.oneCallPerTurn {
		rules.most = 1
	}
	return rules, nil
}
