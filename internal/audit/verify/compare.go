package verify

import (
	"fmt"
	"slices"

	"github.com/idem-llm/idem/internal/audit/client"
)

// excerptRunes is how much of a differing text is shown.
const excerptRunes = 24

func sameText(cold, got *client.Answer) bool {
	return cold.Text == got.Text && cold.Reasoning == got.Reasoning && cold.Calls == got.Calls
}

// difference says where an answer first departs from the cold one, and is empty if it does not.
func difference(cold, got *client.Answer) string {
	for i := range min(len(cold.Tokens), len(got.Tokens)) {
		switch want, token := cold.Tokens[i], got.Tokens[i]; {
		case token.Text != want.Text:
			return fmt.Sprintf("token %d is %q, cold %q", i+1, token.Text, want.Text)
		case token.Logprob != want.Logprob:
			return fmt.Sprintf("token %d has log-probability %.9g, cold %.9g", i+1, token.Logprob, want.Logprob)
		case !slices.EqualFunc(token.Top, want.Top, func(a, b client.Token) bool { return a.Text == b.Text && a.Logprob == b.Logprob }):
			return fmt.Sprintf("token %d has other alternatives", i+1)
		}
	}
	switch {
	case got.Reasoning != cold.Reasoning:
		return textDifference("reasoning", cold.Reasoning, got.Reasoning)
	case got.Text != cold.Text:
		return textDifference("text", cold.Text, got.Text)
	case got.Calls != cold.Calls:
		return textDifference("call", cold.Calls, got.Calls)
	case len(got.Tokens) != len(cold.Tokens):
		return fmt.Sprintf("%d tokens, cold %d", len(got.Tokens), len(cold.Tokens))
	case got.Digest != cold.Digest:
		return fmt.Sprintf("logits digest %.12q, cold %.12q", got.Digest, cold.Digest)
	}
	return ""
}

func textDifference(part, cold, got string) string {
	a, b, i := []rune(cold), []rune(got), 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	return fmt.Sprintf("%s from character %d is %.*q, cold %.*q", part, i+1, excerptRunes, string(b[i:]), excerptRunes, string(a[i:]))
}
