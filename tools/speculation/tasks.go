package main

import (
	_ "embed"
	"strings"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/audit/prose"
)

// rewritePrompt asks, in ChatML, for a file again with a class renamed. It opens the answer too, so that
// even a small model takes up the task.
var rewritePrompt = strings.TrimSpace(rewriteFile) // a final newline would split the token of an indent

//go:embed rewrite.txt
var rewriteFile string

const (
	fence       = "```"
	prosePrompt = "<|im_start|>user\nTell me about the history of lighthouses, and what life was like for their keepers.<|im_end|>\n" +
		"<|im_start|>assistant\n"
	// longestTask bounds the tokens of a task's prompt and answer, even for a tokenizer of single bytes.
	longestTask = 4096
)

// task is a prompt and how to answer it. Each round draws with a seed of its own.
type task struct {
	name, prompt string
	depth        int // tokens of filler before the prompt
	maxTokens    int
	temperature  float64
	stop         []string
}

func (b *bench) tasks() []task {
	tasks := []task{
		{name: "rewrite", prompt: rewritePrompt, maxTokens: 400, stop: []string{fence}},
		{name: "prose, greedy", prompt: prosePrompt, maxTokens: 192},
		{name: "prose, sampled", prompt: prosePrompt, maxTokens: 192, temperature: 0.8},
	}
	if b.depth > 0 {
		tasks = append(tasks, task{name: "deep rewrite, sampled", prompt: rewritePrompt, depth: b.depth, maxTokens: 128, temperature: 0.7})
	}
	return tasks
}

func (t *task) tokens(m *idem.Model) []int32 {
	filler := m.Tokenize(prose.New(1, 1).Text(t.depth+1), false)[:t.depth]
	return append(filler, m.Tokenize(t.prompt, t.depth == 0)...)
}

// copiedLines counts the lines of the file to rewrite that are left for the answer, and those that it has.
func copiedLines(answer string) (copied, all int) {
	_, file, _ := strings.Cut(rewritePrompt, "class Item:\n")
	file, _, _ = strings.Cut(file, fence)
	for line := range strings.Lines(strings.ReplaceAll(file, "Item", "Product")) {
		if line == "\n" {
			continue
		}
		if all++; strings.Contains(answer, line) {
			copied++
		}
	}
	return copied, all
}
