// Command turns holds sampled conversations with a model, pausing after each reply, and counts the tokens that
// each turn computes beyond its new ones.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/idem-llm/idem"
)

var (
	conversations = flag.Int("conversations", 5, "conversations, each with its own seed")
	turns         = flag.Int("turns", 5, "turns in each")
	maxTokens     = flag.Int("max-tokens", 200, "most tokens in a reply")
	reasoning     = flag.Int("reasoning", 0, "most tokens of reasoning; 0 turns it off")
	withTools     = flag.Bool("tools", false, "offer a tool, and answer its calls")
	anticipate    = flag.Bool("anticipate", true, "use the pauses")
	endOfTurn     = flag.String("end", "<|im_end|>", "the token that ends each message")
)

// allowance is the tokens beyond its new ones that a turn may compute and still count as good.
const allowance = 4

var questions = []string{
	"What is in main.go?", "Write a Go function that reverses a string.", "What does go.mod require?",
	"Explain mutexes in a few sentences.", "Is there a licence in README.md?", "Invent five names for a parser library.",
}

func main() {
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("name one model")
	}
	if err := run(context.Background(), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, name string) (err error) {
	model, err := idem.Load(ctx, name, idem.Options{Quantize: "q8_0", Context: 8192, CacheDisk: -1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	var good, all, sum int
	for seed := range *conversations {
		extras, err := converse(ctx, model, seed)
		if err != nil {
			return err
		}
		for _, extra := range extras {
			all, sum = all+1, sum+extra
			if extra <= allowance {
				good++
			}
		}
	}
	fmt.Printf("%d of %d later turns computed at most %d tokens beyond their new ones; %d such tokens in all, and %d in pauses\n",
		good, all, allowance, sum, model.Stats().AnticipatedTokens)
	return nil
}

func newConversation() (*idem.Conversation, error) {
	c := &idem.Conversation{SingleCall: true, Thinking: idem.Thinking{Mode: idem.ThinkingOff}}
	if *reasoning > 0 {
		c.Thinking = idem.Thinking{Mode: idem.ThinkingOn, Budget: *reasoning}
	}
	if !*withTools {
		return c, nil
	}
	c.Tools = []idem.Tool{{Name: "read_file", Description: "Read a file of the project."}}
	return c, c.Tools[0].Parameters.UnmarshalJSON([]byte(`{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}`))
}

// converse returns what each turn after the first computed beyond its new tokens.
func converse(ctx context.Context, model *idem.Model, seed int) (extras []int, err error) {
	c, err := newConversation()
	if err != nil {
		return nil, err
	}
	settings := idem.Settings{MaxTokens: *maxTokens, Seed: new(int64(seed + 1)), Temperature: new(1.0), Anticipate: *anticipate}
	var calls []idem.ToolCall
	for turn := range *turns {
		next := idem.Message{Role: idem.User, Content: idem.Text(questions[(seed+turn)%len(questions)])}
		if len(calls) > 0 {
			calls[0].ID = fmt.Sprint("call_", turn)
			next = idem.Message{Role: idem.ToolResult, ToolCallID: calls[0].ID, Content: idem.Text("// This file is empty so far.")}
		}
		c.Messages = append(c.Messages, next)
		stream, err := model.Chat(ctx, c, settings)
		if err != nil {
			return nil, err
		}
		reply, err := stream.Wait()
		if err != nil {
			return nil, err
		}
		answer := reply.Choices[0]
		if turn > 0 {
			fresh := newTokens(stream.Prompt, model.Tokenize(*endOfTurn, false)[0])
			extras = append(extras, reply.Usage.ComputedTokens-fresh)
			fmt.Printf("seed %d, turn %d (%s): %d tokens, %d new, %d computed; %d of reasoning follow\n",
				seed+1, turn+1, next.Role, len(stream.Prompt), fresh, reply.Usage.ComputedTokens, answer.ReasoningTokens)
		}
		calls = answer.ToolCalls
		c.Messages = append(c.Messages, idem.Message{Role: idem.Assistant, Content: idem.Text(answer.Text), Reasoning: answer.Reasoning, ToolCalls: calls})
		for model.Stats().Anticipating > 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return extras, nil
}

// newTokens counts those after the last reply, which is the prompt's last message but one.
func newTokens(prompt []int32, end int32) int {
	ends := 0
	for i, token := range slices.Backward(prompt) {
		if token == end {
			ends++
		}
		if ends == 2 {
			return len(prompt) - i - 1
		}
	}
	return 0
}
