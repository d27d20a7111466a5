package chat

import (
	"fmt"
	"slices"
	"sync"

	"github.com/idem-llm/idem/internal/text/grammar"
)

// argumentsRule compiles a strict tool now, since it may have to be refused, and any other when it is called.
func (t *Turn) argumentsRule(tool offeredTool, total *grammar.Total) (grammar.Rule, error) {
	compile := func() (grammar.Rule, []string, error) {
		return t.reply.format.calls.arguments(tool.schema, grammar.Options{Strict: tool.Strict, Object: true, Total: total})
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
