"""The whole stack on the default model: the command, a socket and the official client."""

import json

import httpx
import jsonschema
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.server.chatting import CASES, LAMP, WEATHER, check_case

pytestmark = pytest.mark.model


def tool_loop(complete):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    request = {"model": "granite", "tools": [WEATHER], "temperature": 0, "max_tokens": 48}
    asked = complete(messages=messages, **request).choices[0].message
    (call,) = asked.tool_calls
    made = {"name": call.function.name, "arguments": call.function.arguments}
    messages += [
        {
            "role": "assistant",
            "tool_calls": [{"id": call.id, "type": "function", "function": made}],
        },
        {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 21 degrees."},
    ]
    answered = complete(messages=messages, **request)
    return made, answered.choices[0].message.content


def test_a_tool_loop_is_the_same_streamed_and_not(granite_url):
    completions = openai.OpenAI(base_url=granite_url, api_key="unused").chat.completions

    def streamed(**request):
        state = ChatCompletionStreamState()
        for chunk in completions.create(**request, stream=True):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    call, answer = tool_loop(completions.create)
    jsonschema.validate(json.loads(call["arguments"]), WEATHER["function"]["parameters"])
    assert "Paris" in call["arguments"] and "21" in answer
    assert tool_loop(streamed) == (call, answer)


def test_a_tool_added_at_the_third_turn_is_called_from_the_cached_prefix(granite_url):
    completions = openai.OpenAI(base_url=granite_url, api_key="unused").chat.completions
    request = {"model": "granite", "tools": [LAMP], "temperature": 0, "max_tokens": 40}
    messages = []
    for text in ("Hello.", "Thank you."):
        messages.append({"role": "user", "content": text})
        before = completions.create(messages=messages, **request)
        messages.append(before.choices[0].message.to_dict())
    messages += [
        {"role": "system", "tools": [WEATHER]},
        {"role": "user", "content": "Weather in Oslo?"},
    ]
    after = completions.create(messages=messages, tool_choice="required", **request)
    assert after.choices[0].message.tool_calls[0].function.name == "weather"
    assert after.usage.prompt_tokens_details.cached_tokens >= before.usage.prompt_tokens


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_request_cases(granite_url, case):
    request = {**case["request"], "seed": 0}
    check_case(case, httpx.post(f"{granite_url}/chat/completions", json=request, timeout=300))
