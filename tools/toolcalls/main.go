// Command toolcalls checks that the grammar changes no call that is valid without it, for a model that
// writes JSON in <tool_call> tags. It answers seeded prompts greedily with no grammar, and replays each
// answer's tokens through the masks: if all are allowed, greedy decoding under the grammar draws the same.
//
//	go run ./tools/toolcalls -answers answers.jsonl -prompts 60 -confirm 4 MODEL
//
// Answers are added to the file as they come, so a later run only replays them.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/base/jsonv"
	"github.com/idem-llm/idem/internal/model"
	"github.com/idem-llm/idem/internal/text/chat"
)

const (
	maxTokens = 96
	together  = 10 // prompts that share passes
)

var (
	answersFile  = flag.String("answers", "answers.jsonl", "the file of this model's answers without a grammar")
	prompts      = flag.Int("prompts", 60, "how many prompts")
	confirm      = flag.Int("confirm", 0, "how many valid answers to generate again under the grammar")
	templateFile = flag.String("chat-template", "", "a Jinja file that replaces the model's template")
	quantize     = flag.String("quantize", "q8_0", "the type of the weights")
)

func main() {
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("name one model")
	}
	if err := run(context.Background(), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

// check is one model under test.
type check struct {
	files *model.Model
	codec *chat.Codec
	load  func() (*idem.Model, error) // only if something is to be generated
}

func run(ctx context.Context, name string) error {
	opts := idem.Options{Quantize: *quantize, Context: 1024, CacheDisk: -1, Parallel: together, Draft: idem.DraftNone}
	if *templateFile != "" {
		source, err := os.ReadFile(*templateFile)
		if err != nil {
			return err
		}
		opts.ChatTemplate = string(source)
	}
	info, err := idem.Inspect(ctx, name, opts)
	if err != nil {
		return err
	}
	files, err := model.Open(info.Path, model.Options{})
	if err != nil {
		return err
	}
	template, err := chat.NewTemplate(cmp.Or(opts.ChatTemplate, files.ChatTemplate), chat.Options{BOS: files.BOSText, EOS: files.EOSText})
	if err != nil {
		return err
	}
	c := check{files, chat.NewCodec(template, files.Tokenizer, files.Vocab, files.StopTokens), nil}
	c.load = sync.OnceValues(func() (*idem.Model, error) { return idem.Load(ctx, name, opts) })
	answers, err := c.answers(ctx)
	if err != nil {
		return err
	}
	return c.compare(ctx, answers)
}

func (c check) turn(seed int) (*chat.Turn, error) {
	request := &chat.Request{
		Messages: []chat.Message{{Role: chat.User, Content: chat.Text(prompt(seed))}},
		Thinking: chat.Thinking{Mode: chat.ThinkingOff},
	}
	for _, tool := range tools {
		schema, err := jsonv.Parse(tool.schema)
		if err != nil {
			return nil, err
		}
		request.Tools = append(request.Tools, chat.Tool{Name: tool.name, Description: tool.description, Parameters: schema})
	}
	return c.codec.Prepare(request)
}

// generate answers some seeds' prompts at once.
func (c check) generate(ctx context.Context, seeds []int, constrained bool) ([][]int32, error) {
	m, err := c.load()
	if err != nil {
		return nil, err
	}
	streams, settings := make([]*idem.Stream, len(seeds)), idem.Settings{MaxTokens: maxTokens, Temperature: new(0.0)}
	for i, seed := range seeds {
		if streams[i], err = c.start(ctx, m, seed, settings, constrained); err != nil {
			return nil, err
		}
	}
	answers := make([][]int32, len(seeds))
	for i, stream := range streams {
		reply, err := stream.Wait()
		if err != nil {
			return nil, err
		}
		for _, token := range reply.Choices[0].Tokens {
			answers[i] = append(answers[i], token.ID)
		}
	}
	return answers, nil
}

func (c check) start(ctx context.Context, m *idem.Model, seed int, settings idem.Settings, constrained bool) (*idem.Stream, error) {
	if !constrained {
		turn, err := c.turn(seed)
		if err != nil {
			return nil, err
		}
		return m.Generate(ctx, turn.Tokens, settings)
	}
	conversation := &idem.Conversation{
		Messages: []idem.Message{{Role: idem.User, Content: idem.Text(prompt(seed))}},
		Thinking: idem.Thinking{Mode: idem.ThinkingOff},
	}
	for _, tool := range tools {
		offered := idem.Tool{Name: tool.name, Description: tool.description}
		if err := json.Unmarshal([]byte(tool.schema), &offered.Parameters); err != nil {
			return nil, err
		}
		conversation.Tools = append(conversation.Tools, offered)
	}
	return m.Chat(ctx, conversation, settings)
}

// answers returns the tokens that follow each prompt without a grammar, and generates those that the file lacks.
func (c check) answers(ctx context.Context) (answers [][]int32, err error) {
	file, err := os.OpenFile(*answersFile, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	saved, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(saved) {
		answers = append(answers, nil)
		if err := json.Unmarshal(line, &answers[len(answers)-1]); err != nil {
			return nil, fmt.Errorf("%s: %w", *answersFile, err)
		}
	}
	for len(answers) < *prompts {
		var seeds []int
		for seed := len(answers); seed < min(len(answers)+together, *prompts); seed++ {
			seeds = append(seeds, seed)
		}
		batch, err := c.generate(ctx, seeds, false)
		if err != nil {
			return nil, err
		}
		for _, tokens := range batch {
			if err := json.NewEncoder(file).Encode(tokens); err != nil {
				return nil, err
			}
		}
		answers = append(answers, batch...)
	}
	return answers[:*prompts], nil
}

// barred returns the index of the first token in an answer's first length bytes that a mask bars, or -1.
func (c check) barred(turn *chat.Turn, tokens []int32, length int) (int, error) {
	constraint := turn.NewConstraint()
	for i := 0; i < len(tokens) && length > 0; i++ {
		if mask := constraint.Mask(); mask != nil && mask[tokens[i]/64]>>(tokens[i]%64)&1 == 0 {
			return i, nil
		}
		if err := constraint.Accept(tokens[i]); err != nil {
			return 0, err
		}
		length -= len(c.files.Tokenizer.Bytes(tokens[i]))
	}
	return -1, nil
}

func (c check) text(tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		text.Write(c.files.Tokenizer.Bytes(token))
	}
	return text.String()
}

func (c check) compare(ctx context.Context, answers [][]int32) error {
	j, err := newJudge()
	if err != nil {
		return err
	}
	var whole []int // the seeds whose answers are valid to their ends
	valid, changed := 0, 0
	for seed, tokens := range answers {
		text := c.text(tokens)
		calls, length := j.valid(text)
		if calls == 0 {
			fmt.Printf("no valid call %d: %s\n\t%q\n", seed, prompt(seed), text)
			continue
		}
		valid++
		turn, err := c.turn(seed)
		if err != nil {
			return err
		}
		switch at, err := c.barred(turn, tokens, length); {
		case err != nil:
			return err
		case at >= 0:
			changed++
			fmt.Printf("CHANGED %d: %q is barred after %q\n", seed, c.text(tokens[at:]), c.text(tokens[:at]))
		case length == len(text):
			whole = append(whole, seed)
		}
	}
	fmt.Printf("%d prompts, %d with valid calls, %d of those changed by the grammar\n", len(answers), valid, changed)
	if seeds := whole[:min(*confirm, len(whole))]; len(seeds) > 0 {
		again, err := c.generate(ctx, seeds, true)
		if err != nil {
			return err
		}
		for i, seed := range seeds {
			if !slices.Equal(again[i], answers[seed]) {
				return fmt.Errorf("prompt %d gave %q under the grammar, and %q without", seed, c.text(again[i]), c.text(answers[seed]))
			}
		}
		fmt.Printf("%d generated again under the grammar, with the same tokens\n", len(seeds))
	}
	if changed > 0 || valid == 0 {
		return errors.New("the check failed")
	}
	return nil
}
