"""Calls a server with the official Python SDKs. The script "run" starts the server."""

import json
import os
import unittest
from typing import Any, Literal
from urllib.parse import quote

import anthropic
import openai
from pydantic import BaseModel, Field

URL = os.environ["IDEM_TEST_URL"]
# Without strict validation the SDKs accept a reply that lacks fields which their types require.
OPTIONS: dict[str, Any] = {"api_key": "test-key", "max_retries": 0, "_strict_response_validation": True}

REASONING = "I need the weather."
CALL = "<tool_call>\n<function=weather>\n<parameter=zip>\n007\n</parameter>\n</function>\n</tool_call>"
CALLING = {"X-Script": quote(f"{REASONING}\n</think>\n\nLooking.{CALL}")}
ANSWER = "Sunny, 21 °C."
CLOSING = {"X-Script": quote(f"It is known.\n</think>\n\n{ANSWER}")}
ZIP_SCHEMA = {"type": "object", "properties": {"zip": {"type": "string"}}, "required": ["zip"]}
TOO_LONG = "7" * 3000


class Wind(BaseModel):
    speed: int = Field(ge=0, le=120)
    direction: Literal["north", "south"] | None


class Forecast(BaseModel):
    """Bounded, so that a random model completes it."""

    station: str = Field(pattern=r"^[A-Z]{2}\d{2}$")
    winds: list[Wind] = Field(min_length=1, max_length=2)


class Sky(BaseModel):
    """Needs no bounds, which Anthropic's SDK moves out of a schema."""

    cover: Literal["clear", "cloudy"]
    rain: bool | None


def user(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


class OpenAITest(unittest.TestCase):
    def setUp(self) -> None:
        self.client: Any = self.enterContext(openai.OpenAI(base_url=URL + "/v1", **OPTIONS))

    def test_chat_tool_loop(self) -> None:
        messages = user("Weather?")
        request = {
            "model": "any",
            "messages": messages,
            "tools": [{"type": "function", "function": {"name": "weather", "parameters": ZIP_SCHEMA, "strict": True}}],
            "stream_options": {"include_usage": True},
        }
        with self.client.chat.completions.stream(**request, extra_headers=CALLING) as stream:
            first = stream.get_final_completion()
        message = first.choices[0].message
        self.assertEqual(message.reasoning_content, REASONING)
        self.assertEqual(message.tool_calls[0].function.parsed_arguments, {"zip": "007"})

        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "21"}]
        with self.client.chat.completions.stream(**request, extra_headers=CLOSING) as stream:
            second = stream.get_final_completion()
        self.assertEqual(second.choices[0].message.content, ANSWER)
        self.assertGreaterEqual(second.usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens)

    def test_responses_tool_loop(self) -> None:
        tool = {"type": "function", "name": "weather", "parameters": ZIP_SCHEMA, "strict": False}
        request = {"model": "any", "tools": [tool]}
        with self.client.responses.stream(**request, input="Weather?", extra_headers=CALLING) as stream:
            streamed = [e.snapshot for e in stream if e.type == "response.function_call_arguments.delta"]
            first = stream.get_final_response()
        reasoning, _, call = first.output
        self.assertEqual(reasoning.content[0].text, REASONING)
        self.assertEqual(streamed[-1], call.arguments)
        self.assertEqual(json.loads(call.arguments), {"zip": "007"})

        result = [{"type": "function_call_output", "call_id": call.call_id, "output": "21"}]
        chained = {"previous_response_id": first.id, "input": result}
        for history in (chained, {"input": user("Weather?") + first.output + result}):
            with self.client.responses.stream(**request, **history, extra_headers=CLOSING) as stream:
                second = stream.get_final_response()
            self.assertEqual(second.output_text, ANSWER)
            self.assertGreaterEqual(second.usage.input_tokens_details.cached_tokens, first.usage.input_tokens)

    def test_structured_output(self) -> None:
        completion = self.client.chat.completions.parse(
            model="any", messages=user("Wind?"), response_format=Forecast, reasoning_effort="none", seed=1
        )
        self.assertIsInstance(completion.choices[0].message.parsed, Forecast)
        response = self.client.responses.parse(
            model="any", input="Wind?", text_format=Forecast, reasoning={"effort": "none"}, extra_body={"seed": 2}
        )
        self.assertIsInstance(response.output_parsed, Forecast)

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as caught:
            self.client.chat.completions.create(model="any", messages=user(TOO_LONG), stream=True)
        self.assertEqual(caught.exception.code, "context_length_exceeded")
        with self.assertRaises(openai.NotFoundError):
            self.client.responses.create(model="any", input="a", previous_response_id="resp_unknown")
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").responses.create(model="any", input="a")

    def test_functions(self) -> None:
        functions = [{"name": "weather", "parameters": ZIP_SCHEMA}]
        request = {"model": "any", "messages": user("Weather?"), "functions": functions}
        choice = self.client.chat.completions.create(**request, extra_headers=CALLING).choices[0]
        self.assertEqual(choice.finish_reason, "function_call")
        self.assertEqual(json.loads(choice.message.function_call.arguments), {"zip": "007"})

    def test_models(self) -> None:
        self.assertEqual([model.owned_by for model in self.client.models.list()], ["idem"])

    def test_streamed_overflow(self) -> None:
        # The SDK's list of codes lacks this one, though OpenAI sends it.
        with openai.OpenAI(base_url=URL + "/v1", api_key=OPTIONS["api_key"]) as lenient:
            last: Any = list(lenient.responses.create(model="any", input=TOO_LONG, stream=True))[-1]
        self.assertEqual((last.type, last.response.error.code), ("response.failed", "context_length_exceeded"))


class AnthropicTest(unittest.TestCase):
    def setUp(self) -> None:
        self.client: Any = self.enterContext(anthropic.Anthropic(base_url=URL, **OPTIONS))

    def test_tool_loop(self) -> None:
        messages = user("Weather?")
        request = {"model": "any", "messages": messages, "tools": [{"name": "weather", "input_schema": ZIP_SCHEMA}]}
        prompt = self.client.messages.count_tokens(**request).input_tokens
        with self.client.messages.stream(**request, max_tokens=32000, extra_headers=CALLING) as stream:
            first = stream.get_final_message()
        thinking, text, call = first.content
        self.assertEqual((thinking.thinking, text.text, call.input), (REASONING, "Looking.", {"zip": "007"}))
        self.assertTrue(thinking.signature)
        self.assertEqual(first.stop_reason, "tool_use")
        self.assertEqual(first.usage.input_tokens + first.usage.cache_read_input_tokens, prompt)

        messages += [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "21"}]},
        ]
        with self.client.messages.stream(**request, max_tokens=32000, extra_headers=CLOSING) as stream:
            self.assertEqual("".join(stream.text_stream), ANSWER)
            self.assertGreaterEqual(stream.get_final_message().usage.cache_read_input_tokens, prompt)

    def test_structured_output(self) -> None:
        message = self.client.messages.parse(
            model="any", max_tokens=500, messages=user("Sky?"), output_format=Sky, thinking={"type": "disabled"}
        )
        self.assertIsInstance(message.parsed_output, Sky)

    def test_models(self) -> None:
        for models in (self.client.models, self.client.beta.models):
            (model,) = models.list()
            self.assertEqual(models.retrieve(model.id), model)
            self.assertEqual((model.max_input_tokens, model.capabilities.image_input.supported), (2047, False))

    def test_warming_and_a_full_context(self) -> None:
        request = {"model": "any", "messages": user("8" * 1900), "extra_body": {"ignore_eos": True}}
        warmed = self.client.messages.create(**request, max_tokens=0)
        self.assertEqual((warmed.content, warmed.stop_reason, warmed.usage.output_tokens), ([], "max_tokens", 0))
        full = self.client.messages.create(**request, max_tokens=4096)
        self.assertEqual(full.stop_reason, "model_context_window_exceeded")
        self.assertGreater(full.usage.cache_read_input_tokens, 1800)

    def test_errors(self) -> None:
        request = {"model": "any", "max_tokens": 9}
        with self.assertRaisesRegex(anthropic.BadRequestError, r"prompt is too long: \d+ tokens > 2047 maximum"):
            self.client.messages.create(**request, messages=user(TOO_LONG), stream=True)
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
        with self.assertRaisesRegex(anthropic.BadRequestError, "reads text only"):
            self.client.messages.create(**request, messages=[{"role": "user", "content": [image]}])
        with self.assertRaises(anthropic.AuthenticationError):
            self.client.with_options(api_key="wrong").messages.create(**request, messages=user("a"))
