package sdk

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

func newAnthropic(t *testing.T) anthropic.MessageService {
	// The service alone, unlike a client, takes nothing from the environment.
	return anthropic.NewMessageService(option.WithBaseURL(serverURL(t)), option.WithAPIKey(apiKey), option.WithMaxRetries(0))
}

func messageParams(text string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: "any", MaxTokens: 4096, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(text))},
	}
}

func TestMessagesToolLoop(t *testing.T) {
	messages, params := newAnthropic(t), messageParams("Weather?")
	params.Tools = []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{
		Name: "weather", InputSchema: anthropic.ToolInputSchemaParam{Properties: zipProperties},
	}}}
	turn := func(text string) (whole anthropic.Message) {
		stream := messages.NewStreaming(t.Context(), params, option.WithHeader(script(text)))
		for stream.Next() {
			check(t, whole.Accumulate(stream.Current()))
		}
		check(t, stream.Err())
		return whole
	}
	first := turn(calling)
	equal(t, first.StopReason, anthropic.StopReasonToolUse)
	equal(t, first.Content[0].Thinking, reasoning)
	call := first.Content[2].AsToolUse()
	equal(t, field(t, string(call.Input), "zip"), "007")

	params.Messages = append(params.Messages, first.ToParam(), anthropic.NewUserMessage(anthropic.NewToolResultBlock(call.ID, "21", false)))
	second := turn(closing)
	equal(t, second.Content[1].Text, "Sunny, 21 °C.")
	expectCached(t, second.Usage.CacheReadInputTokens, first.Usage.InputTokens+first.Usage.CacheReadInputTokens)
}

func TestMessagesStructuredOutput(t *testing.T) {
	messages, params := newAnthropic(t), messageParams("Sky?")
	params.Thinking = anthropic.ThinkingConfigParamOfEnabled(4)
	params.OutputConfig.Format.Schema = skySchema
	message, err := messages.New(t.Context(), params)
	check(t, err)
	expectSky(t, message.Content[len(message.Content)-1].Text)

	count, err := messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: "any", Messages: params.Messages})
	check(t, err)
	equal(t, count.InputTokens, message.Usage.InputTokens+message.Usage.CacheReadInputTokens)
}

func TestMessagesErrors(t *testing.T) {
	messages := newAnthropic(t)
	expect := func(err error, status int, words string) {
		t.Helper()
		if failure, ok := errors.AsType[*anthropic.Error](err); !ok || failure.StatusCode != status || !strings.Contains(failure.RawJSON(), words) {
			t.Errorf("got %v, want %d %s", err, status, words)
		}
	}
	expect(messages.NewStreaming(t.Context(), messageParams(tooLong)).Err(), http.StatusBadRequest, "prompt is too long")
	_, err := messages.New(t.Context(), messageParams("a"), option.WithAPIKey("wrong"))
	expect(err, http.StatusUnauthorized, "authentication_error")
}
