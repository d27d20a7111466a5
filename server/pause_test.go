package server

import (
	"testing"
	"time"

	"github.com/idem-llm/idem"
)

func TestEachDialectsNextTurnIsComputedInThePause(t *testing.T) {
	eachDialect(t, idem.Options{}, func(t *testing.T, c client) {
		q := query{turns: []turn{{role: "user", text: "hello"}}}
		a := c.run(q, "Let me think about that.\n</think>\n\nHello to you as well.")
		for c.model.Stats().Anticipating > 0 {
			time.Sleep(time.Millisecond)
		}
		q.turns, q.limit = append(q.turns, turn{role: "assistant", text: a.text, reasoning: a.reasoning}, turn{role: "user", text: "So?"}), 1
		next := c.run(q, "")
		fresh := len(c.model.Tokenize("<|im_end|>\n<|im_start|>user\nSo?<|im_end|>\n<|im_start|>assistant\n<think>\n", false))
		if next.prompt-next.cached != fresh || c.model.Stats().AnticipatedTokens == 0 {
			t.Errorf("%d of %d tokens were cached, and %d are new", next.cached, next.prompt, fresh)
		}
	})
}
