package idem_test

import (
	"math"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func TestAPromptsLogprobsAreThoseOfItsGeneration(t *testing.T) {
	for _, c := range []struct {
		path string
		opts idem.Options
	}{
		{modeltest.Qwen3.GGUF(), idem.Options{Draft: idem.DraftNone, Parallel: 3, Chunk: 5}},
		{withMTP, idem.Options{Draft: idem.DraftMTP}},
	} {
		c.opts.Memory = roomy
		model := load(t, c.path, c.opts)
		answer := func(prompt []int32, settings idem.Settings) idem.Choice {
			settings.IgnoreEOS, settings.Seed, settings.TopLogprobs = true, new(int64(3)), 2
			stream, err := model.Generate(t.Context(), prompt, settings)
			if err != nil {
				t.Fatal(err)
			}
			reply, err := stream.Wait()
			if err != nil {
				t.Error(err)
			}
			return reply.Choices[len(reply.Choices)-1]
		}
		prompt := []int32{7}
		generated := answer(prompt, idem.Settings{MaxTokens: 101}).Tokens
		for _, token := range generated[:100] {
			prompt = append(prompt, token.ID)
		}
		var together sync.WaitGroup // two share the rows of logits with one that drafts
		together.Go(func() {
			if again := answer(prompt[:1], idem.Settings{MaxTokens: 101}); !reflect.DeepEqual(again.Tokens, generated) {
				t.Error("a neighbour's answer changed")
			}
		})
		for _, settings := range []idem.Settings{{MaxTokens: 1}, {WarmOnly: true, Choices: 2}} {
			together.Go(func() {
				settings.PromptLogprobs = true
				got := answer(prompt, settings)
				if len(got.Prompt) != len(prompt) || !math.IsNaN(float64(got.Prompt[0].Logprob)) {
					t.Errorf("%d tokens are reported", len(got.Prompt))
				} else if !reflect.DeepEqual(slices.Concat(got.Prompt[1:], got.Tokens), generated[:100+settings.MaxTokens]) {
					t.Errorf("%s: the scores differ from those of the generated tokens", c.path)
				}
			})
		}
		together.Wait()
	}
}
