"""What a request asks of vLLM itself, such as an adapter or a priority, read by vLLM's own code."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from toolrail.apis.wire import Json
from toolrail.chat.images import gathering_images
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Planner
from toolrail.runtimes.vllm.runtime import TRANSFER_FIELDS, Carried, VllmRuntime, refusal
from toolrail.server.body import read_body
from toolrail.server.vllm_images import ImageGenerator, reads_images
from toolrail.server.vllm_plain_chat import part_types
from toolrail.server.vllm_routes import CHAT_PATH

CARRIED_FIELDS = (
    *("priority", "request_id", "session_id", "vllm_xargs", "watermarking"),
    *TRANSFER_FIELDS,
)


class CarryVllmFields:
    """Middleware of our app, which gives each request a generator that carries them."""

    def __init__(self, app: ASGIApp, engine: Any, planner: Planner, runtime: VllmRuntime) -> None:
        self._app = app
        self._engine = engine
        self._planner = planner
        self._runtime = runtime
        self._reads_images = reads_images(engine)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        http, state = Request(scope, receive), scope["vllm"]["app"].state
        body = await read_body(http)
        if scope["vllm"]["route"].path == CHAT_PATH:
            _force_usage(body, state.openai_serving_chat)
        async with _carrying(http, body, state) as (model, carried):
            runtime = self._runtime.carrying(carried)
            http.state.additions = carried.returned
            with ExitStack() as stack:
                if self._reads_images:
                    urls = stack.enter_context(gathering_images())
                    seeing = ImageGenerator(model, self._planner, runtime, self._engine, urls)
                    http.state.generator, carried.engine_input = seeing, seeing.engine_input
                else:
                    http.state.generator = LocalGenerator(model, self._planner, runtime)
                await self._app(scope, receive, send)


@asynccontextmanager
async def _carrying(http: Request, body: Json, state: Any) -> AsyncIterator[tuple[str, Carried]]:
    """The name of the model that answers, and what goes to the engine. vLLM counts the request."""
    serving = state.openai_serving_chat
    asked = _take_vllm_fields(body, serving)
    transfers = {name: params for name in TRANSFER_FIELDS if (params := getattr(asked, name))}
    carried = Carried(
        request_id=f"chatcmpl-{serving._base_request_id(http, asked.request_id)}",
        extra_args=asked.vllm_xargs or {},
        watermarking=asked.watermarking,
        transfers=transfers,
        log_inputs=serving._log_inputs,
    )
    is_counted = int(getattr(state, "enable_server_load_tracking", False))
    state.server_load_metrics += is_counted
    try:
        if error := await serving._check_model(asked):
            raise refusal(error)
        carried.arguments = arguments = await _engine_arguments(http, asked, serving)
        yield serving.models.model_name(arguments["lora_request"]), carried
    finally:
        state.server_load_metrics -= is_counted
        unfetched = carried.transfers.get("kv_transfer_params", {})
        if serving.has_kv_connector and unfetched.get("do_remote_prefill"):
            rank = serving._get_data_parallel_rank(http)  # The prefill server may free its cache.
            await serving.engine_client.notify_kv_transfer_request_rejected(
                asked.request_id, unfetched, data_parallel_rank=rank
            )


def _force_usage(body: Json, serving: Any) -> None:
    options = body.get("stream_options") or {}
    if getattr(serving, "enable_force_include_usage", False) and isinstance(options, dict):
        body["stream_options"] = options | {"include_usage": True}


def _take_vllm_fields(body: Json, serving: Any) -> Any:
    """They leave the body, or we would report them as ignored."""
    fields = {name: value for name in CARRIED_FIELDS if (value := body.pop(name, None)) is not None}
    if serving.engine_client.vllm_config.lora_config:  # Without adapters, any name will do.
        fields["model"] = body.get("model")
    try:
        asked = ChatCompletionRequest(messages=[], **fields)
    except ValueError as error:
        raise refusal(serving.create_error_response(error)) from None
    # The kinds of content can choose an adapter.
    asked.messages = [{"content": [{"type": type} for type in part_types(body)]}]
    return asked


async def _engine_arguments(http: Request, asked: Any, serving: Any) -> dict[str, Any]:
    try:
        return {
            "lora_request": serving._maybe_get_adapters(asked, supports_default_mm_loras=True),
            "priority": serving._get_priority(asked, http),
            "data_parallel_rank": serving._get_data_parallel_rank(http),
            "session_id": serving._get_session_id(asked, http),
            "trace_headers": await serving._get_trace_headers(http.headers),
        }
    except Exception as error:  # vLLM knows which of them are the client's fault.
        raise refusal(serving.create_error_response(error)) from None
