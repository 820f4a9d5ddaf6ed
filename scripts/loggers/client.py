"""Sends requests through one real logging package: client.py LOGGER URL LOG < requests.json

It runs in the packages' own environment, which has no Toolrail.
"""

import asyncio
import json
import sys
from pathlib import Path

KEY = "sk-sample"


def through_litellm(callback):
    import litellm

    async def send_all():
        routes = {
            "chat": (litellm.acompletion, "openai", url),
            "responses": (litellm.aresponses, "openai", url),
            "messages": (litellm.anthropic.messages.acreate, "anthropic", url.removesuffix("/v1")),
        }
        for api, body in requests:
            send, provider, base = routes[api]
            answer = await send(model=f"{provider}/scripted", api_base=base, api_key=KEY, **body)
            if body.get("stream"):
                async for _ in answer:
                    pass
        await asyncio.sleep(5)  # It logs in the background.

    litellm.telemetry, litellm.callbacks = False, [callback]
    asyncio.run(send_all())


def through_sdks():
    import anthropic
    import openai

    first = openai.OpenAI(base_url=url, api_key=KEY)
    second = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key=KEY)
    routes = {"chat": first.chat.completions, "responses": first.responses}
    for api, body in requests:
        answer = routes.get(api, second.messages).create(model="scripted", **body)
        for _ in answer if body.get("stream") else ():
            pass


def with_spans(*instrumentors, to_console=False):
    from opentelemetry.sdk.trace import TracerProvider, export

    if to_console:
        exporter = export.ConsoleSpanExporter(out=log.open("w"))
    else:
        from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter

        exporter = FileSpanExporter(log)
    provider = TracerProvider()
    provider.add_span_processor(export.BatchSpanProcessor(exporter))
    for each in instrumentors:
        each().instrument(tracer_provider=provider, skip_dep_check=True)
    return provider


def litellm_payloads():
    from litellm.integrations.custom_logger import CustomLogger

    class ToFile(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            with log.open("a") as file:
                print(json.dumps(kwargs["standard_logging_object"], default=str), file=file)

    through_litellm(ToFile())


def litellm_spans():
    from litellm.integrations.opentelemetry import OpenTelemetry

    through_litellm(OpenTelemetry(tracer_provider=with_spans()))


def opentelemetry():
    from opentelemetry.instrumentation.genai.anthropic import AnthropicInstrumentor
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    with_spans(OpenAIInstrumentor, AnthropicInstrumentor)
    through_sdks()


def openllmetry():
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    with_spans(OpenAIInstrumentor, to_console=True)
    through_sdks()


def langfuse():
    """No Langfuse server runs, so what the SDK sends is put in the fields of an export."""
    import langfuse.openai
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    spans = InMemorySpanExporter()
    client = langfuse.Langfuse(public_key="pk", secret_key="sk", base_url=url, span_exporter=spans)
    through_sdks()
    client.flush()
    names = {"input": "input", "output": "output", "level": "level"}
    names |= {"provided_model_name": "model.name", "model_parameters": "model.parameters"}
    with log.open("w") as file:
        for span in spans.get_finished_spans():
            row = {k: span.attributes.get(f"langfuse.observation.{v}") for k, v in names.items()}
            row |= {"id": str(span.context.span_id), "type": "GENERATION"}
            print(json.dumps(row), file=file)


if __name__ == "__main__":
    logger, url, log, requests = sys.argv[1], sys.argv[2], Path(sys.argv[3]), json.load(sys.stdin)
    globals()[logger.removeprefix("old_")]()
