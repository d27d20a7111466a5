package chat

import (
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/text/grammar"
)

// argumentsRule compiles a tool's schema. All are compiled before the reply starts, so that their memory is known.
func (t *Turn) argumentsRule(tool offeredTool, total *grammar.Total) (grammar.Rule, error) {
	// The schemas that stand in for a custom tool's text, or for no parameters, are meant to the letter.
	closed := tool.Custom || tool.Parameters.Kind() != jsonv.Object
	opts := grammar.Options{Strict: tool.Strict, Arguments: true, Closed: closed, Total: total}
	rule, warnings, err := t.reply.format.calls.arguments(tool.schema, opts)
	if err != nil {
		return nil, refuse("tools", "the strict tool %q is refused: %v", tool.name, err)
	}
	if len(warnings) == 0 {
		return rule, nil
	}
	return grammar.Watch(rule, func() { t.unenforced.add(tool.name, warnings) }), nil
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
// They are not among the prompt's Notes because an agent sends the same tools with every request.
func (t *Turn) Unenforced() []string {
	t.unenforced.mu.Lock()
	defer t.unenforced.mu.Unlock()
	return slices.Clone(t.unenforced.notes)
}
