package sdk

import (
	"errors"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/openai/openai-go/v3/shared"
)

func newOpenAI(t *testing.T) openai.Client {
	return openai.NewClient(option.WithBaseURL(serverURL(t)+"/v1"), option.WithAPIKey(apiKey), option.WithMaxRetries(0))
}

func chatParams(text string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "any", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(text)}}
}

func responseParams(text string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: "any", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(text)}}
}

func TestChatToolLoop(t *testing.T) {
	client, params := newOpenAI(t), chatParams("Weather?")
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{Name: "weather", Parameters: zipSchema}))
	turn := func(text string) (whole openai.ChatCompletionAccumulator) {
		stream := client.Chat.Completions.NewStreaming(t.Context(), params, option.WithHeader(script(text)))
		for stream.Next() {
			equal(t, whole.AddChunk(stream.Current()), true)
		}
		check(t, stream.Err())
		return whole
	}
	first := turn(calling)
	equal(t, first.Choices[0].FinishReason, "tool_calls")
	call := first.Choices[0].Message.ToolCalls[0]
	equal(t, field(t, call.Function.Arguments, "zip"), "007")

	params.Messages = append(params.Messages, first.Choices[0].Message.ToParam(), openai.ToolMessage("21", call.ID))
	second := turn(closing)
	equal(t, second.Choices[0].Message.Content, "Sunny, 21 °C.")
	// This SDK drops the reasoning, which changes the white space at the earlier prompt's end.
	expectCached(t, second.Usage.PromptTokensDetails.CachedTokens, first.Usage.PromptTokens-1)
}

func TestResponsesToolLoop(t *testing.T) {
	client, params := newOpenAI(t), responseParams("Weather?")
	params.Tools = []responses.ToolUnionParam{{OfFunction: &responses.FunctionToolParam{Name: "weather", Parameters: zipSchema}}}
	turn := func(text string) responses.Response {
		stream := client.Responses.NewStreaming(t.Context(), params, option.WithHeader(script(text)))
		var last responses.ResponseStreamEventUnion
		for stream.Next() {
			last = stream.Current()
		}
		check(t, stream.Err())
		equal(t, last.Type, "response.completed")
		return last.AsResponseCompleted().Response
	}
	first := turn(calling)
	equal(t, first.Output[0].AsReasoning().Content[0].Text, reasoning)
	call := first.Output[2].AsFunctionCall()
	equal(t, field(t, call.Arguments, "zip"), "007")

	var result responses.ResponseInputItemUnionParam
	check(t, result.UnmarshalJSON([]byte(`{"type": "function_call_output", "output": "21", "call_id": "`+call.CallID+`"}`)))
	params.PreviousResponseID = openai.String(first.ID)
	params.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{result}}
	second := turn(closing)
	equal(t, second.OutputText(), "Sunny, 21 °C.")
	expectCached(t, second.Usage.InputTokensDetails.CachedTokens, first.Usage.InputTokens)
}

func TestOpenAIStructuredOutput(t *testing.T) {
	client, chat, params := newOpenAI(t), chatParams("Sky?"), responseParams("Sky?")
	chat.ReasoningEffort, params.Reasoning.Effort = "none", "none"
	chat.ResponseFormat.OfJSONSchema = &shared.ResponseFormatJSONSchemaParam{
		JSONSchema: shared.ResponseFormatJSONSchemaJSONSchemaParam{Name: "sky", Schema: skySchema, Strict: openai.Bool(true)},
	}
	completion, err := client.Chat.Completions.New(t.Context(), chat)
	check(t, err)
	expectSky(t, completion.Choices[0].Message.Content)

	params.Text.Format = responses.ResponseFormatTextConfigParamOfJSONSchema("sky", skySchema)
	response, err := client.Responses.New(t.Context(), params)
	check(t, err)
	expectSky(t, response.OutputText())
}

func TestOpenAIErrors(t *testing.T) {
	client := newOpenAI(t)
	expect := func(err error, status int, code string) {
		t.Helper()
		if failure, ok := errors.AsType[*openai.Error](err); !ok || failure.StatusCode != status || failure.Code != code {
			t.Errorf("got %v, want %d %s", err, status, code)
		}
	}
	_, err := client.Chat.Completions.New(t.Context(), chatParams(tooLong))
	expect(err, http.StatusBadRequest, "context_length_exceeded")
	_, err = client.Responses.New(t.Context(), responseParams(tooLong))
	expect(err, http.StatusBadRequest, "context_length_exceeded")
	_, err = client.Chat.Completions.New(t.Context(), chatParams("a"), option.WithAPIKey("wrong"))
	expect(err, http.StatusUnauthorized, "invalid_api_key")
	params := responseParams("a")
	params.PreviousResponseID = openai.String("resp_unknown")
	_, err = client.Responses.New(t.Context(), params)
	expect(err, http.StatusNotFound, "previous_response_not_found")
}
