package idem_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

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
