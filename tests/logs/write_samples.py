"""Has a real logging package write a sample, in front of a server that records the same traffic.

    python -m tests.logs.write_samples PYTHON FOLDER LOGGER...

PYTHON has litellm, anthropic, opentelemetry-instrumentation-genai-openai and -anthropic,
opentelemetry-instrumentation-openai and opentelemetry-exporter-otlp-json-file.
LOGGER is litellm, otlp or console. The stored sample lacks LiteLLM's tracebacks and price tables.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

OFFLINE = {
    **dict.fromkeys(
        (
            f"LITELLM_LOCAL_{name}"
            for name in (
                *("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"),
                *("BLOG_POSTS", "POLICY_TEMPLATES"),
            )
        ),
        "True",
    ),
    "HF_HUB_OFFLINE": "1",
    "TRACELOOP_TELEMETRY": "false",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}
ORDER = {"order_id": {"type": "string"}}
SCHEMAS = {
    "get_order": {"type": "object", "properties": ORDER, "required": ["order_id"]},
    "refund": {
        "type": "object",
        "properties": {**ORDER, "amount": {"type": "number", "maximum": 100}},
        "required": ["order_id", "amount"],
    },
}
LOOK = ("get_order", {"order_id": "A-17"})
# For each API: what the user asks, and the calls that the model makes, one a turn.
TASKS = {
    "chat": ("Refund A-17.", [LOOK, LOOK, ("refund", {"order_id": "A-17", "amount": "19.99"})]),
    "responses": ("Refund all of A-17.", [LOOK, ("refund", {"order_id": "A-17", "amount": 250})]),
    "messages": ("Find my order.", [("get_order", {"order_id": "B-99"}), ("cancel", {})]),
}
RESULT = '{"status": "paid"}'


def serve(python, folder, *loggers):
    from tests.server.harness import call_text, scripted_generator, serving
    from toolrail.server.app import create_app
    from toolrail.server.service import Settings

    def script(prompt):
        calls = next(calls for asked, calls in TASKS.values() if asked in prompt)
        done = prompt.count(RESULT)
        return call_text(*calls[done]) if done < len(calls) else "Done."

    for logger in loggers:
        log, recording = Path(folder, f"{logger}.jsonl"), Path(folder, f"{logger}-recorded.jsonl")
        generator = scripted_generator(script, strict_level="off")
        with serving(create_app(generator, Settings(record=recording))) as url:
            command = [python, __file__, "--client", logger, url, log]
            subprocess.run(command, env=os.environ | OFFLINE, check=True)


def converse(chat, responses, messages):
    """Each takes a request's fields, and returns the SDK's response."""
    tools = [{"name": name, "parameters": schema} for name, schema in SCHEMAS.items()]

    said = [{"role": "user", "content": TASKS["chat"][0]}]
    offered = [{"type": "function", "function": each} for each in tools]
    while (message := chat(messages=list(said), tools=offered).choices[0].message).tool_calls:
        said.append(message.model_dump(exclude_none=True))
        said.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": RESULT})

    said = [{"role": "user", "content": TASKS["responses"][0]}]
    offered = [{"type": "function", **each} for each in tools]
    while (item := responses(input=list(said), tools=offered).output[0]).type == "function_call":
        said.append(item.model_dump(exclude_none=True))
        said.append({"type": "function_call_output", "call_id": item.call_id, "output": RESULT})

    said = [{"role": "user", "content": TASKS["messages"][0]}]
    offered = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    while messages:
        reply = messages(system="Be brief.", messages=list(said), tools=offered, max_tokens=200)
        (block,) = (reply if isinstance(reply, dict) else reply.model_dump())["content"]
        if block["type"] != "tool_use":
            break
        use = {key: block[key] for key in ("type", "id", "name", "input")}
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": RESULT}
        said += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def through_litellm(url, log):
    import asyncio

    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    class ToFile(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            with Path(log).open("a") as file:
                print(json.dumps(kwargs["standard_logging_object"], default=str), file=file)

    async def logged(answering):
        answer = await answering
        await asyncio.sleep(0.5)  # It logs in the background.
        return answer

    def asking(function, provider, base):
        fixed = {"model": f"{provider}/scripted", "api_base": base, "api_key": "sk-sample"}
        return lambda **fields: runner.run(logged(function(**fixed, **fields)))

    litellm.telemetry, litellm.callbacks = False, [ToFile()]
    with asyncio.Runner() as runner:
        converse(
            asking(litellm.acompletion, "openai", url),
            asking(litellm.aresponses, "openai", url),
            asking(litellm.anthropic.messages.acreate, "anthropic", url.removesuffix("/v1")),
        )


def through_opentelemetry(logger, url, log):
    from functools import partial

    import anthropic
    import openai
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider()
    if logger == "otlp":
        from opentelemetry.instrumentation.genai.anthropic import AnthropicInstrumentor
        from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

        provider.add_span_processor(export.BatchSpanProcessor(FileSpanExporter(log)))
        AnthropicInstrumentor().instrument(tracer_provider=provider)
    else:  # OpenLLMetry's instrumentation, and the SDK's console exporter.
        from opentelemetry.instrumentation.openai import OpenAIInstrumentor

        exporter = export.ConsoleSpanExporter(out=Path(log).open("w"))  # noqa: SIM115
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    first = openai.OpenAI(base_url=url, api_key="sk-sample")
    second = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="sk-sample")
    converse(
        partial(first.chat.completions.create, model="scripted"),
        partial(first.responses.create, model="scripted"),
        partial(second.messages.create, model="scripted") if logger == "otlp" else None,
    )
    provider.shutdown()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--client", "litellm", *where]:
            through_litellm(*where)
        case ["--client", *arguments]:
            through_opentelemetry(*arguments)
        case arguments:
            serve(*arguments)
