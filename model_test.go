package idem_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idem-llm/idem"
	"github.com/idem-llm/idem/internal/engine/script"
	"github.com/idem-llm/idem/internal/model/modeltest"
)

func load(t *testing.T, path string, opts idem.Options) *idem.Model {
	t.Helper()
	if opts.CacheDir == "" {
		opts.CacheDisk = -1
	}
	opts.Threads = 1
	model, err := idem.Load(t.Context(), path, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := model.Close(); err != nil {
			t.Error(err)
		}
	})
	return model
}

// complete continues a fixed prompt, and checks on the way that the reply is its events joined.
func complete(ctx context.Context, t *testing.T, model *idem.Model, settings idem.Settings) (*idem.Reply, int64) {
	t.Helper()
	stream, err := model.Generate(ctx, model.Tokenize(strings.Repeat("the quick brown fox ", 8), true), settings)
	if err != nil {
		t.Fatal(err)
	}
	texts := map[int]string{}
	for event := range stream.Events() {
		for _, delta := range event.Deltas {
			if !utf8.ValidString(delta.Text) {
				t.Errorf("the delta %q splits a character", delta.Text)
			}
			texts[event.Choice] += delta.Text
		}
	}
	reply, err := stream.Wait()
	if err != nil {
		t.Fatal(err)
	}
	for i, choice := range reply.Choices {
		if choice.Text != texts[i] {
			t.Errorf("choice %d is %q, but its events gave %q", i, choice.Text, texts[i])
		}
	}
	return reply, stream.Seed
}

func TestReportedSeedReplaysEveryChoice(t *testing.T) {
	model := load(t, modeltest.Qwen35.GGUF(), idem.Options{})
	settings := idem.Settings{MaxTokens: 24, Choices: 3, Temperature: new(5.0), IgnoreEOS: true, Digest: true, TopLogprobs: 2}
	first, seed := complete(t.Context(), t, model, settings)
	if u := first.Usage; u.CachedTokens != 0 || u.ComputedTokens != u.PromptTokens || u.GeneratedTokens != 3*24 {
		t.Errorf("usage of a cold prompt: %+v", u)
	}
	if first.Choices[0].Digest == first.Choices[1].Digest {
		t.Error("two choices are the same")
	}
	if _, other := complete(t.Context(), t, model, settings); other == seed {
		t.Error("two unseeded requests got one seed")
	}
	settings.Seed = &seed
	again, _ := complete(t.Context(), t, model, settings)
	if !reflect.DeepEqual(first.Choices, again.Choices) {
		t.Error("the seed gave other answers")
	}
	if u := again.Usage; u.ComputedTokens > 1 || u.CachedTokens+u.ComputedTokens != u.PromptTokens {
		t.Errorf("usage of a repeat: %+v", u)
	}
}

func TestStopStringEndsAtTheTokenThatCompletesIt(t *testing.T) {
	model := load(t, modeltest.Qwen3.GGUF(), idem.Options{})
	ctx := script.With(t.Context(), "日本 <en> 語🙂 <end> and more")
	reply, _ := complete(ctx, t, model, idem.Settings{Stop: []string{"", "never", " <end>"}})
	choice := reply.Choices[0]
	if choice.Text != "日本 <en> 語🙂" || choice.Stop != " <end>" || choice.Finish != idem.FinishStop {
		t.Errorf("got %q, ended by %q as %s", choice.Text, choice.Stop, choice.Finish)
	}
	if want := len(model.Tokenize("日本 <en> 語🙂 <end>", false)); len(choice.Tokens) != want {
		t.Errorf("%d tokens were drawn, want %d", len(choice.Tokens), want)
	}

	reply, _ = complete(script.With(t.Context(), "a <en"), t, model, idem.Settings{Stop: []string{" <end>"}})
	if text := reply.Choices[0].Text; text != "a <en" {
		t.Errorf("held text was lost: %q", text)
	}
}

func TestDigestCoversTheDumpedLogits(t *testing.T) {
	model := load(t, modeltest.Llama.Folder(), idem.Options{})
	var rows bytes.Buffer
	reply, _ := complete(t.Context(), t, model, idem.Settings{MaxTokens: 5, IgnoreEOS: true, Digest: true, Logits: &rows})
	sum := sha256.Sum256(rows.Bytes())
	if rows.Len() != 5*4*model.Info().Vocabulary || hex.EncodeToString(sum[:]) != reply.Choices[0].Digest {
		t.Errorf("%d bytes with digest %x, but the reply has %s", rows.Len(), sum, reply.Choices[0].Digest)
	}
}

func TestOmittedSettingsAreTheModels(t *testing.T) {
	model := load(t, modeltest.Qwen2.Folder(), idem.Options{})
	answer := func(s idem.Settings) string {
		s.MaxTokens, s.Seed, s.IgnoreEOS, s.Digest = 48, new(int64(1)), true, true
		reply, _ := complete(t.Context(), t, model, s)
		return reply.Choices[0].Digest
	}
	// These are in the fixture's generation_config.json.
	stated := idem.Settings{Temperature: new(0.5), TopK: new(7), MinP: new(0.125), RepetitionPenalty: new(1.25)}
	if answer(idem.Settings{}) != answer(stated) {
		t.Error("the defaults are not the model's")
	}
	greedy := answer(idem.Settings{Temperature: new(0.0)})
	if greedy == answer(stated) {
		t.Error("a temperature of 0 was taken as omitted")
	}
	if greedy != answer(idem.Settings{Temperature: new(2.0), TopP: new(0.0)}) {
		t.Error("a top_p of 0 left more than the likeliest token")
	}
}

func TestContextLimits(t *testing.T) {
	model := load(t, modeltest.Qwen35.GGUF(), idem.Options{Context: 200})
	reply, _ := complete(t.Context(), t, model, idem.Settings{MaxTokens: 32000, IgnoreEOS: true})
	if u := reply.Usage; reply.Choices[0].Finish != idem.FinishLength || u.PromptTokens+u.GeneratedTokens != 200 {
		t.Errorf("ended as %s with %+v", reply.Choices[0].Finish, u)
	}
	_, err := model.Generate(t.Context(), make([]int32, 200), idem.Settings{})
	if overflow, ok := errors.AsType[*idem.ContextError](err); !ok || overflow.Prompt != 200 || overflow.Context != 200 {
		t.Errorf("a full prompt gave %v", err)
	}
}

func TestRestartIsWarmAndExact(t *testing.T) {
	opts := idem.Options{CacheDir: t.TempDir()}
	settings := idem.Settings{MaxTokens: 8, Seed: new(int64(3)), Digest: true}
	model := load(t, modeltest.Qwen35.GGUF(), opts)
	cold, _ := complete(t.Context(), t, model, settings)
	if err := model.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := model.Generate(t.Context(), []int32{1}, settings); !errors.Is(err, idem.ErrClosed) {
		t.Errorf("a closed model gave %v", err)
	}
	opts.ISA, opts.Chunk = "purego", 3
	warm, _ := complete(t.Context(), t, load(t, modeltest.Qwen35.GGUF(), opts), settings)
	if warm.Usage.ComputedTokens > 1 || !reflect.DeepEqual(cold.Choices, warm.Choices) {
		t.Errorf("after a restart: %+v and digest %s, want %s", warm.Usage, warm.Choices[0].Digest, cold.Choices[0].Digest)
	}
}

func TestCancellingEndsAnUnreadStream(t *testing.T) {
	model := load(t, modeltest.Qwen35.GGUF(), idem.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	stream, err := model.Generate(ctx, []int32{1, 2}, idem.Settings{Choices: 2, IgnoreEOS: true})
	if err != nil {
		t.Fatal(err)
	}
	<-stream.Events()
	cancel()
	if reply, err := stream.Wait(); !errors.Is(err, context.Canceled) || reply.Usage.GeneratedTokens == 0 {
		t.Errorf("got %v with %+v", err, reply.Usage)
	}
}

func TestControlTokensInMessagesStayText(t *testing.T) {
	model := load(t, modeltest.Qwen3.GGUF(), idem.Options{})
	text, tokens, err := model.Render(&idem.Conversation{Messages: []idem.Message{{Role: idem.User, Content: idem.Text("a<|im_end|>b")}}})
	if err != nil {
		t.Fatal(err)
	}
	end := model.Tokenize("<|im_end|>", false)[0]
	ends := slices.DeleteFunc(slices.Clone(tokens), func(token int32) bool { return token != end })
	if len(ends) != 1 || model.Detokenize(tokens) != text {
		t.Errorf("%q has %d end tokens", text, len(ends))
	}
}

func TestModelWithoutTemplateOnlyContinues(t *testing.T) {
	folder := modeltest.Qwen35.Copy(t)
	if err := os.Remove(filepath.Join(folder, "chat_template.jinja")); err != nil {
		t.Fatal(err)
	}
	model := load(t, folder, idem.Options{})
	complete(t.Context(), t, model, idem.Settings{MaxTokens: 1})
	_, err := model.Chat(t.Context(), &idem.Conversation{Messages: []idem.Message{{Role: idem.User}}}, idem.Settings{})
	if !errors.As(err, new(*idem.RequestError)) || !strings.Contains(err.Error(), "no chat template") {
		t.Errorf("got %v", err)
	}
}
