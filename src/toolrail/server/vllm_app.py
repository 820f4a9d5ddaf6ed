"""Our app inside a stock `vllm serve`, set up from that server's flags."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt
from starlette.middleware import Middleware
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from toolrail.chat.options import OnBudget, OnConflict
from toolrail.chat.prompt import Prompt, Prompter
from toolrail.chat.request import TurnRequest
from toolrail.chat.rules import read_rules
from toolrail.generation.local import LocalGenerator
from toolrail.generation.plan import Plan, Planner, StrictLevel
from toolrail.runtimes.sampling_defaults import sampling_defaults
from toolrail.runtimes.vllm.grammar import log
from toolrail.runtimes.vllm.runtime import VllmRuntime
from toolrail.runtimes.vllm.tokenizer import tokenizer_of
from toolrail.server.app import create_app
from toolrail.server.service import Settings
from toolrail.server.vllm_plain_chat import OUR_FIELDS, PlainChatToVllm, VllmChat
from toolrail.server.vllm_requests import CARRIED_FIELDS, CarryVllmFields
from toolrail.vocabulary import Vocabulary

# Flags that only vLLM's own handlers read, and the values that ask for nothing.
UNREAD_FLAGS = {
    "response_role": "assistant",
    "return_tokens_as_token_ids": False,
    "enable_log_outputs": False,
    "enable_per_request_metrics": False,
    "tool_server": None,
}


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
    client_timeout: PositiveFloat = 60


async def create_inner_app(engine: Any, args: Any) -> FastAPI:
    """Raises ValueError if the guarantee wouldn't hold, which stops vLLM from starting."""
    config = engine.vllm_config
    options = PluginOptions(**config.additional_config.get("toolrail", {}))
    tokenizer = _tokenizer(config.model_config, args.chat_template)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    runtime = VllmRuntime(engine, vocabulary)
    await runtime.check_masks()
    _warn_of_unread_flags(args)
    prompter = Prompter(tokenizer, vocabulary, format=options.format)
    planner = _Planner(
        prompter,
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
        client_timeout=options.client_timeout,
        is_plugin=True,
        defer_tools=options.defer_tools,
        max_deferred_tools=options.max_deferred_tools,
    )
    app = create_app(generator, limits)
    app.user_middleware += [  # Inside the gate, which knows the tenant and limits the body.
        Middleware(PlainChatToVllm, _vllm_chat(engine, prompter), prompter.encoder.shield),
        Middleware(CarryVllmFields, engine, planner, runtime),
    ]
    return app


def _vllm_chat(engine: Any, prompter: Prompter) -> VllmChat:
    config, fields = engine.vllm_config, set(ChatCompletionRequest.model_fields)
    reasons = bool(prompter.format.reasoning) and prompter.knows_reasoning
    return VllmChat(
        fields,
        own_fields=fields - OUR_FIELDS - {*CARRIED_FIELDS, "user"},
        reads_media=engine.renderer.mm_processor is not None,
        has_adapters=config.lora_config is not None,
        leaves_reasoning_in_text=reasons and not config.structured_outputs_config.reasoning_parser,
    )


def _warn_of_unread_flags(args: Any) -> None:
    for name, idle in UNREAD_FLAGS.items():
        if getattr(args, name, idle) != idle:
            log.warning("--%s has no effect on what Toolrail answers", name.replace("_", "-"))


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
