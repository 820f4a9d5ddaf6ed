"""Our routes on a stock `vllm serve`, in place of its own of the same paths."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt
from starlette.types import Receive, Scope, Send

from toolrail.chat.options import OnBudget, OnConflict
from toolrail.chat.prompt import Prompt, Prompter
from toolrail.chat.request import TurnRequest
from toolrail.chat.rules import read_rules
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Plan, Planner, StrictLevel
from toolrail.runtimes.sampling_defaults import sampling_defaults
from toolrail.runtimes.vllm.tokenizer import tokenizer_of
from toolrail.server import agent_routes, routes
from toolrail.server.app import create_app
from toolrail.server.service import Settings
from toolrail.vocabulary import Vocabulary

METRICS_PATH = "/toolrail/metrics"  # vLLM keeps /metrics.


class PluginOptions(BaseModel):
    """What `--additional-config '{"toolrail": {...}}'` can set."""

    model_config = ConfigDict(extra="forbid", title="--additional-config: toolrail")

    format: str | None = None
    on_budget: OnBudget = "length"
    on_conflict: OnConflict = "tell"
    rules: Path | None = None
    tool_strict_level: StrictLevel | None = None
    max_body_mb: PositiveInt = 16
    max_tools: NonNegativeInt = 1024
    max_deferred_tools: NonNegativeInt = 32768
    defer_tools: NonNegativeInt | None = None
    max_queue: PositiveInt = 4096


def attach_routes(app: FastAPI) -> None:
    for route in (*routes.router.routes, *agent_routes.router.routes):
        if isinstance(route, APIRoute) and route.methods == {"POST"}:
            app.add_api_route(route.path, _handover, methods=["POST"], name=route.name)
    app.add_api_route(METRICS_PATH, _handover, methods=["GET"], name="toolrail_metrics")


async def create_inner_app(engine: Any, args: Any) -> FastAPI:
    """Raises ValueError if the guarantee wouldn't hold, which stops vLLM from starting."""
    from toolrail.runtimes.vllm.runtime import VllmRuntime

    config = engine.vllm_config
    if config.lora_config is not None:
        raise ValueError("Toolrail serves only the base model, so it can't go with --enable-lora")
    options = PluginOptions(**config.additional_config.get("toolrail", {}))
    tokenizer = _tokenizer(config.model_config, args.chat_template)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    runtime = VllmRuntime(engine, vocabulary)
    await runtime.check_masks()
    planner = _Planner(
        Prompter(tokenizer, vocabulary, format=options.format),
        vocabulary,
        runtime.context_length,
        options.on_budget,
        options.tool_strict_level or _strict_level(args.tool_strict_level),
        template_defaults=args.default_chat_template_kwargs,
        sampling_defaults=sampling_defaults(runtime, config.model_config.served_model_name),
        default_max_tokens=(default := runtime.sampling_defaults().get("max_tokens")),
        token_cap=default if _caps_tokens(config.model_config) else None,
    )
    generator = LocalGenerator(config.model_config.served_model_name, planner, runtime)
    limits = Settings(
        _api_keys(args),
        options.max_body_mb * 2**20,
        options.max_tools,
        options.max_queue,
        on_conflict=options.on_conflict,
        rules=read_rules(options.rules) if options.rules else (),
        is_plugin=True,
        defer_tools=options.defer_tools,
        max_deferred_tools=options.max_deferred_tools,
    )
    return create_app(generator, limits)


def _api_keys(args: Any) -> list[str]:
    """vLLM checks them first. We need them to tell tenants apart."""
    keys = getattr(args, "api_key", None) or [os.environ.get("VLLM_API_KEY", "")]
    return [key for key in keys if key]


def _strict_level(flag: StrictLevel | None) -> StrictLevel:
    """`auto` leaves most calls unmasked, and may be vLLM's default rather than a choice."""
    if flag == "auto":
        raise ValueError(
            "vLLM's --tool-strict-level is auto, under which calls can be invalid. Set it to "
            "parameter, or set toolrail.tool_strict_level in --additional-config"
        )
    return flag or "parameter"


def _caps_tokens(model_config: Any) -> bool:
    """As in vLLM, an operator's `max_new_tokens` is a cap, and a model's only a default."""
    from_operator = model_config.generation_config not in ("auto", "vllm")
    return from_operator or "max_new_tokens" in model_config.override_generation_config


def _tokenizer(model_config: Any, template: str | Path | None) -> Any:
    """vLLM's --chat-template is a file, or the template itself."""
    if template is None or "{" not in str(template):
        return tokenizer_of(model_config, Path(template) if template else None)
    tokenizer = tokenizer_of(model_config)
    tokenizer.chat_template = template
    return tokenizer


@dataclass(frozen=True)
class _Planner(Planner):
    """Keeps the defaults and the limit that the server had without us."""

    template_defaults: Mapping[str, Any] | None = None
    default_max_tokens: int | None = None
    token_cap: int | None = None

    def plan(self, request: TurnRequest) -> Plan:
        limits = (request.max_tokens or self.default_max_tokens, self.token_cap)
        max_tokens = min(filter(None, limits), default=None)
        return super().plan(replace(request, max_tokens=max_tokens))

    def prompt(self, request: TurnRequest, hidden: frozenset[str] = frozenset()) -> Prompt:
        defaults = dict(self.template_defaults or {})
        if request.thinking.enabled is not None:  # The request's own switch wins.
            defaults = {k: v for k, v in defaults.items() if "thinking" not in k}
        options = {**defaults, **request.template_options}
        return super().prompt(replace(request, template_options=options), hidden)


async def _handover() -> Response:
    return _Handover()


class _Handover(Response):
    """Hands a request, unread, to our own app, after vLLM's middleware has passed it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inner = {key: value for key, value in scope.items() if key not in ("route", "router")}
        inner["path"] = scope["path"].replace(METRICS_PATH, "/metrics")
        await scope["app"].state.toolrail(inner, receive, send)
