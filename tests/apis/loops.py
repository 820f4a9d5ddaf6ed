"""A tool loop in each client. Each takes a base URL, and returns the model's last words."""

import asyncio
import json
import sys
from pathlib import Path

import agents
import anthropic
import openai
import pydantic_ai
from agents.mcp import MCPServerStdio
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.apis.clients import CITY, user

QUESTION = "What is the weather in Paris?"
FUNCTION = {
    "name": "weather",
    "description": "Get the weather in a city.",
    "parameters": {**CITY, "additionalProperties": False},
    "strict": True,
}
LIMIT = 64


def weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny and 21 degrees in {city}."


def openai_chat(url, stream):
    messages = [user(QUESTION)]
    request = {"model": "any", "temperature": 0, "max_tokens": LIMIT, "messages": messages}
    request["tools"] = [{"type": "function", "function": FUNCTION}]
    with openai.OpenAI(base_url=url, api_key="unused") as client:

        def ask():
            if not stream:
                return client.chat.completions.create(**request).choices[0].message
            with client.chat.completions.stream(**request) as events:
                return events.get_final_completion().choices[0].message

        messages.append(asked := ask())
        for call in asked.tool_calls:
            result = weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return ask().content


def openai_responses(url, stream):
    items = [user(QUESTION)]
    request = {"model": "any", "temperature": 0, "max_output_tokens": LIMIT, "input": items}
    request["tools"] = [{"type": "function", **FUNCTION}]
    with openai.OpenAI(base_url=url, api_key="unused") as client:

        def ask():
            if not stream:
                return client.responses.create(**request)
            with client.responses.stream(**request) as events:
                return events.get_final_response()

        items += (output := ask().output)
        for call in (item for item in output if item.type == "function_call"):
            result = weather(**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )
        return ask().output_text


def anthropic_runner(url, stream):
    with anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused") as client:
        runner = client.beta.messages.tool_runner(
            model="any",
            max_tokens=LIMIT,
            max_iterations=3,
            messages=[user(QUESTION)],
            tools=[anthropic.beta_tool(weather)],
            stream=stream,
            extra_body={"temperature": 0},
        )
        return runner.until_done().content[-1].text


def anthropic_messages(url, stream):
    messages = [user(QUESTION)]
    request = {"model": "any", "max_tokens": LIMIT, "messages": messages}
    request["tools"] = [anthropic.beta_tool(weather).to_dict()]
    request["extra_body"] = {"temperature": 0}
    with anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused") as client:

        def ask():
            if not stream:
                return client.messages.create(**request).content
            with client.messages.stream(**request) as events:
                return events.get_final_message().content

        messages.append({"role": "assistant", "content": (blocks := ask())})
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": weather(**use.input)}
            for use in blocks
            if use.type == "tool_use"
        ]
        messages.append(user(results))
        return ask()[-1].text


def run_pydantic_ai(model, stream):
    async def drain(context, events):
        async for _ in events:
            pass

    async def run():
        settings = {"max_tokens": LIMIT, "temperature": 0}
        settings["extra_headers"] = {"anthropic-version": "2023-06-01"}  # Later ones drop it.
        async with pydantic_ai.Agent(model, tools=[weather], model_settings=settings) as agent:
            return await agent.run(QUESTION, event_stream_handler=drain if stream else None)

    return asyncio.run(run()).output


def pydantic_ai_chat(url, stream):
    provider = OpenAIProvider(base_url=url, api_key="unused")
    return run_pydantic_ai(OpenAIChatModel("any", provider=provider), stream)


def pydantic_ai_responses(url, stream):
    provider = OpenAIProvider(base_url=url, api_key="unused")
    return run_pydantic_ai(OpenAIResponsesModel("any", provider=provider), stream)


def pydantic_ai_messages(url, stream):
    provider = AnthropicProvider(base_url=url.removesuffix("/v1"), api_key="unused")
    return run_pydantic_ai(AnthropicModel("any", provider=provider), stream)


async def run_agents(model_class, url, stream, **tools):
    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
        settings = agents.ModelSettings(temperature=0, max_tokens=LIMIT)
        model = model_class("any", client)
        agent = agents.Agent("forecaster", model=model, model_settings=settings, **tools)
        if not stream:
            return (await agents.Runner.run(agent, QUESTION, max_turns=3)).final_output
        result = agents.Runner.run_streamed(agent, QUESTION, max_turns=3)
        async for _ in result.stream_events():
            pass
        return result.final_output


def agents_chat(url, stream):
    tools = [agents.function_tool(weather)]
    return asyncio.run(run_agents(agents.OpenAIChatCompletionsModel, url, stream, tools=tools))


def agents_responses_with_mcp(url, stream):
    async def run():
        script = Path(__file__).with_name("weather_server.py")
        command = {"command": sys.executable, "args": [str(script)]}
        async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
            return await run_agents(agents.OpenAIResponsesModel, url, stream, mcp_servers=[server])

    return asyncio.run(run())


LOOPS = [
    openai_chat,
    openai_responses,
    anthropic_messages,
    anthropic_runner,
    pydantic_ai_chat,
    pydantic_ai_responses,
    pydantic_ai_messages,
    agents_chat,
    agents_responses_with_mcp,
]
