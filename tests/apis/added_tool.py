"""Three turns through each official client, with a tool that is added just before the third."""

import json

import anthropic
import openai

from tests.apis.clients import CITY, SWITCH, user

QUESTIONS = ["Say hello.", "Say goodbye.", "Turn the lamp on."]
WEATHER = {"name": "weather", "description": "Get the weather in a city.", "parameters": CITY}
LAMP = {"name": "lamp", "description": "Turn the lamp on or off.", "parameters": SWITCH}


def chat_turn(url, history, is_last):
    if is_last:
        history.append({"role": "system", "tools": [{"type": "function", "function": LAMP}]})
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        reply = client.chat.completions.create(
            model="any",
            messages=history,
            tools=[{"type": "function", "function": WEATHER}],
            temperature=0,
            max_tokens=40,
        )
    message, usage = reply.choices[0].message, reply.usage
    history.append(message.to_dict())
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return calls, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens


def responses_turn(url, history, is_last):
    if is_last:
        added = [{"type": "function", **LAMP}]
        history.append({"type": "additional_tools", "role": "developer", "tools": added})
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        reply = client.responses.create(
            model="any",
            input=history,
            tools=[{"type": "function", **WEATHER}],
            temperature=0,
            max_output_tokens=40,
        )
    history += reply.output
    calls = [(i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"]
    return calls, reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens


def messages_turn(url, history, is_last):
    if is_last:
        added = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "lamp"}}
        history.append({"role": "system", "content": [added]})
    weather, lamp = (
        {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
        for t in (WEATHER, LAMP)
    )
    with anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused") as client:
        reply = client.beta.messages.create(
            model="any",
            messages=history,
            tools=[weather, {**lamp, "defer_loading": True}],
            max_tokens=40,
            betas=["mid-conversation-tool-changes-2026-07-01"],
            extra_body={"temperature": 0},
        )
    history.append({"role": "assistant", "content": reply.content})
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    cached = reply.usage.cache_read_input_tokens
    return calls, reply.usage.input_tokens + cached, cached


TURNS = [chat_turn, responses_turn, messages_turn]


def three_turns(url, turn):
    """For each turn: its calls, its prompt's length, and how much of that was cached."""
    # A line of its own, so that nothing is cached from another API's run.
    history, outcomes = [], []
    for question in (f"This is {turn.__name__}. {QUESTIONS[0]}", *QUESTIONS[1:]):
        history.append(user(question))
        outcomes.append(turn(url, history, is_last=len(outcomes) == 2))
    return outcomes
