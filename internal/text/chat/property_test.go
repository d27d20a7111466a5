package chat

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

// markedHistory is a random request. Each piece of it starts and ends with a word that occurs nowhere else.
type markedHistory struct {
	Request
	random *rand.Rand
	count  int
	// The words as a model must read them. Parallel calls may each be followed by their result, or all by all.
	withCalls, withResults []string
	pairs                  [][]string // the words of a call, and then those of its result
	anywhere               []string   // of the system message, which templates move
	tools                  []string   // which some list twice
	reasoning              []string   // of the running turn
}

func (h *markedHistory) piece(lists ...*[]string) string {
	fillers := []string{
		" ", "\n\n", " </think> ", " <think> ", "</tool_response>\n<tool_response>", " <tool_call> ", ` "é\ `, " a/think.go ",
		"<|im_end|>", " [/THINK] ", " </seed:think> ", " <channel|> ",
	}
	first, last := fmt.Sprintf("Q%03dX", h.count), fmt.Sprintf("Q%03dY", h.count)
	h.count++
	for _, words := range lists {
		*words = append(*words, first, last)
	}
	return first + fillers[h.random.IntN(len(fillers))] + last
}

func (h *markedHistory) sometimes(lists ...*[]string) string {
	if h.random.IntN(2) == 0 {
		return ""
	}
	return h.piece(lists...)
}

func newMarkedHistory(seed uint64) *markedHistory {
	h := &markedHistory{random: rand.New(rand.NewPCG(seed, 1))}
	add := func(m ...Message) { h.Messages = append(h.Messages, m...) }
	schema := parseJSON(`{"type": "object", "properties": {"text": {"type": "string", "description": "d"}}, "required": ["text"]}`)
	for _, name := range []string{"edit", "find"} {
		h.Tools = append(h.Tools, Tool{Name: name, Description: h.piece(&h.tools), Parameters: schema})
	}
	if h.random.IntN(2) == 0 {
		add(say(System, h.piece(&h.anywhere)))
	}
	for turn, turns := 0, 1+h.random.IntN(3); turn < turns; turn++ {
		steps := h.random.IntN(3)
		if turn > 0 || steps == 0 || h.random.IntN(4) > 0 {
			add(say(User, h.piece(&h.withCalls, &h.withResults)))
		}
		h.reasoning = nil
		for range steps {
			h.step()
		}
		if turn < turns-1 {
			add(Message{Role: Assistant, Reasoning: h.sometimes(), Content: Text(h.piece(&h.withCalls, &h.withResults))})
		}
	}
	return h
}

// step adds calls and their results, in any order.
func (h *markedHistory) step() {
	m := Message{Role: Assistant, Reasoning: h.sometimes(&h.reasoning), Content: Text(h.sometimes(&h.withCalls, &h.withResults))}
	var results []Message
	for range 1 + h.random.IntN(3) {
		id, words := fmt.Sprintf("call%05d", h.count), []string{}
		arguments := jsonv.NewObject(stringMember("text", h.piece(&words, &h.withCalls)))
		m.ToolCalls = append(m.ToolCalls, ToolCall{ID: id, Name: "edit", Arguments: arguments.String()})
		results = append(results, Message{Role: ToolResult, ToolCallID: id, Name: "edit", Content: Text(h.piece(&words, &h.withResults))})
		h.pairs = append(h.pairs, words)
	}
	h.random.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
	h.Messages = append(append(h.Messages, m), results...)
	if h.random.IntN(4) == 0 {
		h.Messages = append(h.Messages, say(Developer, h.piece(&h.withCalls, &h.withResults)))
	}
}

// check returns what is wrong with text as the prompt of h.
func (h *markedHistory) check(text string, showsReasoning bool) error {
	for _, word := range slices.Concat(h.withCalls, h.withResults, h.anywhere, h.tools) {
		if n := strings.Count(text, word); n == 0 || n > 1 && !slices.Contains(h.tools, word) {
			return fmt.Errorf("%s occurs %d times", word, n)
		}
	}
	for _, word := range h.reasoning {
		if n := strings.Count(text, word); showsReasoning && n != 1 {
			return fmt.Errorf("the reasoning's %s occurs %d times", word, n)
		}
	}
	for _, words := range append(h.pairs, h.withCalls, h.withResults) {
		if !slices.IsSortedFunc(words, func(a, b string) int { return strings.Index(text, a) - strings.Index(text, b) }) {
			return fmt.Errorf("%q are out of order", words)
		}
	}
	if strings.Contains(text, markStart[:8]) {
		return errors.New("a mark is left")
	}
	return nil
}

func checkRandomHistories(t *testing.T, source string) (refusals []error) {
	template := must(NewTemplate(source, Options{BOS: "<s>", EOS: "</s>"}))
	literals := newLiteralTags(template, testTokenizer)
	simplest := Request{Tools: testTools[:1], Messages: []Message{say(User, "hi"), callsTo("call00001"), result("call00001", "ok")}}
	simplest.Messages[1].Reasoning = "my plan"
	prompt, err := template.render(&simplest, literals)
	showsReasoning := err == nil && strings.Contains(prompt.Text, "my plan")
	for seed := range uint64(histories) {
		h := newMarkedHistory(seed)
		prompt, err := template.render(&h.Request, literals)
		if errors.As(err, new(*RequestError)) {
			refusals = append(refusals, fmt.Errorf("seed %d: %w", seed, err))
		} else if err := h.check(prompt.Text, showsReasoning); err != nil {
			t.Fatalf("seed %d: %v in %q", seed, err, prompt.Text)
		}
	}
	return refusals
}

const histories = 60

// refusedByTemplate lists the errors that templates raise themselves. Any other refusal fails the test.
var refusedByTemplate = map[string]string{
	"Kimi-K2-Instruct":                     `"append" is undefined`, // lists cannot change in the sandbox
	"Kimi-K2-Thinking":                     `"append" is undefined`,
	"MiroThinker":                          `"tool" is undefined`,
	"meetkai-functionary-medium-v3.2":      "expected a string, found dict",
	"mistralai-Mistral-Nemo-Instruct-2407": "roles must alternate",
}

func TestEachPieceOfAHistoryShowsOnceAndInOrder(t *testing.T) {
	for _, name := range append(formats, "plain") {
		t.Run(name, func(t *testing.T) {
			if refusals := checkRandomHistories(t, testTemplate(name)); refusals != nil {
				t.Error(refusals[0])
			}
		})
	}
	readPublic(t, "SOURCES.md")
	for _, file := range must(os.ReadDir(filepath.Join(publicTemplates, "templates"))) {
		t.Run(file.Name(), func(t *testing.T) {
			refusals := checkRandomHistories(t, readPublic(t, "templates", file.Name()))
			for _, err := range refusals {
				if want := refusedByTemplate[strings.TrimSuffix(file.Name(), ".jinja")]; want == "" || !strings.Contains(err.Error(), want) {
					t.Fatalf("%d of %d are refused, as %v", len(refusals), histories, err)
				}
			}
		})
	}
}
