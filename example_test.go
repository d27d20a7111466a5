package idem_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/idem-llm/idem"
)

// The examples run a tiny random model, so they show the shape of an answer and not its sense. For a real
// one, load "HuggingFaceTB/SmolLM2-135M-Instruct".
const tinyModel = "testdata/models/qwen35.gguf"

// The same seed gives the same bits, whether the prompt is computed or found in the cache.
func ExampleModel_Generate() {
	ctx := context.Background()
	model, err := idem.Load(ctx, tinyModel, idem.Options{CacheDisk: -1})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	var replies []*idem.Reply
	for range 2 {
		settings := idem.Settings{MaxTokens: 16, Seed: new(int64(7)), Digest: true}
		stream, err := model.Generate(ctx, model.Tokenize("Once upon a time", true), settings)
		if err != nil {
			log.Fatal(err)
		}
		reply, err := stream.Wait()
		if err != nil {
			log.Fatal(err)
		}
		replies = append(replies, reply)
	}
	fmt.Println("cached:", replies[0].Usage.CachedTokens > 0, replies[1].Usage.CachedTokens > 0)
	fmt.Println("same logits:", replies[0].Choices[0].Digest == replies[1].Choices[0].Digest)
	// Output:
	// cached: false true
	// same logits: true
}

// An answer can be read as it grows, and be held to a JSON Schema.
func ExampleModel_Chat() {
	ctx := context.Background()
	model, err := idem.Load(ctx, tinyModel, idem.Options{CacheDisk: -1})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	conversation := &idem.Conversation{
		Messages: []idem.Message{{Role: idem.User, Content: idem.Text("What is the capital of France?")}},
		Response: idem.ResponseFormat{Kind: idem.ResponseJSONSchema},
	}
	if err := json.Unmarshal([]byte(`{"enum": ["Paris"]}`), &conversation.Response.Schema); err != nil {
		log.Fatal(err)
	}
	stream, err := model.Chat(ctx, conversation, idem.Settings{Temperature: new(0.0)})
	if err != nil {
		log.Fatal(err)
	}
	for event := range stream.Events() {
		for _, delta := range event.Deltas {
			if delta.Kind == idem.TextDelta {
				fmt.Print(delta.Text)
			}
		}
	}
	if _, err := stream.Wait(); err != nil {
		log.Fatal(err)
	}
	// Output: "Paris"
}

// A tool's call comes back in the history with its result. Errors have types that tell what to do.
func ExampleModel_Render() {
	model, err := idem.Load(context.Background(), tinyModel, idem.Options{CacheDisk: -1})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	weather := idem.Tool{Name: "weather", Description: "Tells the weather in a city."}
	if err := json.Unmarshal([]byte(`{"type": "object", "properties": {"city": {"type": "string"}}}`), &weather.Parameters); err != nil {
		log.Fatal(err)
	}
	conversation := &idem.Conversation{
		Messages: []idem.Message{
			{Role: idem.User, Content: idem.Text("Is it cold in Oslo?")},
			{Role: idem.Assistant, Reasoning: "I should look.", ToolCalls: []idem.ToolCall{{ID: "1", Name: "weather", Arguments: `{"city": "Oslo"}`}}},
			{Role: idem.ToolResult, ToolCallID: "1", Content: idem.Text("-3 °C")},
		},
		Tools: []idem.Tool{weather}, SingleCall: true,
		Thinking: idem.Thinking{Mode: idem.ThinkingOn, Effort: "low", Budget: 100},
	}
	text, _, err := model.Render(conversation)
	fmt.Println(strings.Contains(text, "-3 °C"), err)

	conversation.ToolChoice = idem.ToolChoice{Mode: idem.ChoiceNamed, Name: "calendar"}
	_, _, err = model.Render(conversation)
	if refusal, ok := errors.AsType[*idem.RequestError](err); ok {
		fmt.Println("refused:", refusal.Param)
	}
	// Output:
	// true <nil>
	// refused: tool_choice
}

// A prompt is never cut to fit.
func ExampleContextError() {
	ctx := context.Background()
	model, err := idem.Load(ctx, tinyModel, idem.Options{Context: 64, CacheDisk: -1})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	_, err = model.Generate(ctx, make([]int32, 100), idem.Settings{})
	if overflow, ok := errors.AsType[*idem.ContextError](err); ok {
		fmt.Println(overflow.Prompt, "tokens in a context of", overflow.Context)
	}
	// Output: 100 tokens in a context of 64
}
